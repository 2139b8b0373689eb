//! Whose cryptography to use.

use std::io;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::CryptoProvider;

/// The provider that the program has installed, or else a private one. It installs none.
pub(crate) fn provider() -> io::Result<Arc<CryptoProvider>> {
    CryptoProvider::get_default().cloned().or_else(|| built_in().map(Arc::new)).ok_or_else(|| {
        io::Error::other(
            "rediss:// needs a rustls provider on this processor; add rustls with its `ring` \
             feature, and call rustls::crypto::ring::default_provider().install_default() before \
             loading the rules",
        )
    })
}

/// Graviola needs no feature of rustls and no C compiler. It panics without these instructions.
#[cfg(target_arch = "x86_64")]
fn built_in() -> Option<CryptoProvider> {
    use std::arch::is_x86_feature_detected as has;
    let has_ciphers = has!("aes") && has!("pclmulqdq");
    let has_vectors = has!("ssse3") && has!("avx") && has!("avx2");
    let has_arithmetic = has!("adx") && has!("bmi1") && has!("bmi2");
    (has_ciphers && has_vectors && has_arithmetic).then(rustls_graviola::default_provider)
}

#[cfg(target_arch = "aarch64")]
fn built_in() -> Option<CryptoProvider> {
    use std::arch::is_aarch64_feature_detected as has;
    (has!("neon") && has!("aes") && has!("pmull") && has!("sha2"))
        .then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn built_in() -> Option<CryptoProvider> {
    None
}
