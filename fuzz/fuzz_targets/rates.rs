//! A rate that is read is written so that it reads the same.
#![no_main]

use tower_sentinel::rule::Rate;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rate) = text.parse::<Rate>() {
        assert_eq!(rate.to_string().parse(), Ok(rate));
    }
});
