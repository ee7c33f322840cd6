//! Enums whose values users type and files store: one table gives the names, the parser and the plain words.

/// Declares such an enum from rows of `Variant = "name": "plain words"`.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $type:ident, $kind:literal { $($(#[$mark:meta])* $variant:ident = $name:literal : $about:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type { $(#[doc = $about] $(#[$mark])* $variant,)+ }

        impl $type {
            /// Every value, in order.
            pub const ALL: &[$type] = &[$($type::$variant,)+];

            /// The name on the command line and in files.
            pub fn name(self) -> &'static str {
                match self { $($type::$variant => $name,)+ }
            }

            /// What it is, in plain words.
            #[allow(dead_code, reason = "for some enums the words are only their documentation")]
            pub fn about(self) -> &'static str {
                match self { $($type::$variant => $about,)+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name));
                found.ok_or_else(|| $crate::text::unknown_name($kind, name, Self::ALL.iter().map(|v| v.name())))
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": [$($name,)+] })
            }
        }
    };
}
