//! The difference between two rule texts.

use std::time::Duration;

use similar::TextDiff;

use crate::secrets;

/// In the unified format, with passwords hidden. Each side has its name and its text.
pub(crate) fn between(old: (&str, &str), new: (&str, &str)) -> String {
    let texts = [old.1, new.1].map(|text| secrets::hide(text.trim_start_matches('\u{feff}')));
    // Past this, the difference is still true, and longer than it need be.
    let lines =
        TextDiff::configure().timeout(Duration::from_millis(500)).diff_lines(&texts[0], &texts[1]);
    lines.unified_diff().header(old.0, new.0).to_string()
}
