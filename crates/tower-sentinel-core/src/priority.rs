//! Which routes an overload sheds first.

/// How readily a route is shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    First,
    Normal,
    Last,
    Never,
}
