//! Any bytes as a PEM file.

use super::pem;

/// A file reads the same with Windows's line endings, and no error quotes it, since it may hold a key.
pub fn pem_file(bytes: &[u8]) {
    let read = |pem: &[u8]| {
        let certificates = pem::certificates(pem).map(|all| Vec::from_iter(all.into_iter().map(|it| it.der)));
        (certificates, pem::private_key(pem).map(|key| key.secret_der().to_vec()))
    };
    let (certificates, key) = read(bytes);
    assert!(!certificates.as_ref().is_ok_and(Vec::is_empty));
    let lines = Vec::from_iter(bytes.split(|byte| *byte == b'\n'));
    for error in [certificates.as_ref().err(), key.as_ref().err()].into_iter().flatten() {
        let is_quoted = |line: &[u8]| memchr::memmem::find(error.as_bytes(), line).is_some();
        let is_base64 = |line: &&[u8]| line.len() >= 16 && !line.iter().any(|byte| b" -".contains(byte));
        assert!(!lines.iter().copied().filter(is_base64).any(is_quoted));
    }
    if !bytes.contains(&b'\r') {
        assert_eq!(read(&lines.join(&b"\r\n"[..])), (certificates, key));
    }
}
