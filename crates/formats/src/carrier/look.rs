//! When text is too faint or too small for a person to read, in any format.

/// Colours that differ by less than this in every channel, of 255, look alike.
const LEAST_CONTRAST: u8 = 20;
/// Printed text under this many points is a speck; fine print is 5 or more.
pub const LEGIBLE_POINTS: f32 = 3.0;
pub const WHITE: [u8; 3] = [255; 3];

pub fn blends(text: [u8; 3], background: [u8; 3]) -> bool {
    text.iter().zip(background).all(|(a, b)| a.abs_diff(b) < LEAST_CONTRAST)
}

/// A colour written as `RRGGBB`.
pub fn from_hex(hex: &str) -> Option<[u8; 3]> {
    data_encoding::HEXLOWER_PERMISSIVE.decode(hex.as_bytes()).ok()?.try_into().ok()
}
