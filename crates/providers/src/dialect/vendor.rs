//! How a vendor's SDKs find their server and prove who they are. Two dialects may share one vendor.

use super::Dialect;
use http::HeaderMap;

pub const BEARER: (&str, &str) = ("authorization", "Bearer ");

pub struct Vendor {
    /// The path of the base URL, where the user gives only a host.
    pub base_path: &'static str,
    /// The variables that may hold the key, the usual one first.
    pub key_variables: &'static [&'static str],
    /// The header that takes the key, and what stands before the key in it.
    pub key_header: (&'static str, &'static str),
    /// The variables from which SDKs take a base URL, each with the path that it must end in.
    pub url_variables: &'static [(&'static str, &'static str)],
    /// Whether one of its SDKs sent a request, by the endpoint and the headers.
    pub sent: fn(&str, &HeaderMap) -> bool,
    /// The path at the provider, from that of its base URL and the endpoint that the agent asked for.
    pub upstream_path: fn(&str, &str) -> String,
}

impl Vendor {
    /// Many servers speak OpenAI's API, so a request with no other sign is taken to be in it.
    pub fn of_request(endpoint: &str, headers: &HeaderMap) -> &'static Vendor {
        let mut vendors = Dialect::ALL.into_iter().map(Dialect::vendor);
        vendors.find(|vendor| (vendor.sent)(endpoint, headers)).unwrap_or(Dialect::Chat.vendor())
    }
}

impl PartialEq for Vendor {
    fn eq(&self, other: &Vendor) -> bool {
        std::ptr::eq(self, other)
    }
}

pub fn below_base(base: &str, endpoint: &str) -> String {
    format!("{base}{endpoint}")
}
