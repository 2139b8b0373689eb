//! Which routes an overload sheds first.

/// How readily a route is shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    First,
    Normal,
    Last,
    Never,
}

impl Priority {
    /// Multiplies the delay that is put up with.
    pub(crate) fn patience(self) -> f64 {
        match self {
            Self::First => 0.5,
            Self::Normal => 1.0,
            Self::Last | Self::Never => 2.0,
        }
    }
}
