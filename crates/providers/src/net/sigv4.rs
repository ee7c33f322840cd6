//! AWS Signature Version 4, for a Bedrock account that has access keys and no API key.

use aws_lc_rs::{digest, hmac};
use data_encoding::HEXLOWER;
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

/// All but the characters that a URL never needs to escape.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub struct Signer {
    pub key_id: String,
    pub secret: String,
    pub session_token: Option<String>,
    pub region: String,
    pub service: &'static str,
}

impl Signer {
    /// The headers that prove a request, or `None` when a key cannot stand in a header.
    pub fn sign(&self, method: &Method, url: &Url, body: &[u8], now: jiff::Timestamp) -> Option<HeaderMap> {
        let sha256 = |bytes: &[u8]| HEXLOWER.encode(digest::digest(&digest::SHA256, bytes).as_ref());
        let escaped = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut signed =
            vec![("host", &url[url::Position::BeforeHost..url::Position::AfterPort]), ("x-amz-date", &time)];
        signed.extend(self.session_token.as_deref().map(|token| ("x-amz-security-token", token)));
        let names = signed.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = signed.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        // The path is escaped a second time.
        let path = url.path().split('/').map(escaped).collect::<Vec<_>>().join("/");
        let mut query: Vec<_> = url.query_pairs().map(|(name, value)| (escaped(&name), escaped(&value))).collect();
        query.sort();
        let query = query.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
        let request = format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{}", sha256(body));

        let scope = [&time[..8], &self.region, self.service, "aws4_request"];
        let to_sign = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), sha256(request.as_bytes()));
        let signature =
            scope.iter().chain([&&*to_sign]).fold(format!("AWS4{}", self.secret).into_bytes(), |key, part| {
                hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
            });
        let (credential, signature) = (format!("{}/{}", self.key_id, scope.join("/")), HEXLOWER.encode(&signature));
        let proof = format!("{ALGORITHM} Credential={credential}, SignedHeaders={names}, Signature={signature}");
        let header = |(name, value): (&'static str, &str)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((http::HeaderName::from_static(name), value))
        };
        signed.into_iter().skip(1).chain([("authorization", &*proof)]).map(header).collect()
    }
}
