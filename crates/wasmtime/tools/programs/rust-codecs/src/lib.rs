//! Encodes and decodes an image as PNG and then as Base64, and takes its SHA-256.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use std::hint::black_box;

const WIDTH: u32 = 301;
const HEIGHT: u32 = 203;

fn round_trip(pixels: &[u8]) -> u64 {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, WIDTH, HEIGHT);
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_adaptive_filter(png::AdaptiveFilterType::Adaptive);
    let mut writer = encoder.write_header().unwrap();
    writer.write_image_data(pixels).unwrap();
    writer.finish().unwrap();

    let text = BASE64_STANDARD.encode(&file);
    let file = BASE64_STANDARD.decode(&text).unwrap();
    let mut reader = png::Decoder::new(&file[..]).read_info().unwrap();
    let mut decoded = vec![0; reader.output_buffer_size()];
    reader.next_frame(&mut decoded).unwrap();
    assert!(decoded == pixels);
    u64::from_le_bytes(Sha256::digest(text)[..8].try_into().unwrap())
}

// SAFETY: nothing else in the module has this name.
#[unsafe(no_mangle)]
extern "C" fn run(times: u32) -> u64 {
    let shade = |at: u32| {
        let (x, y, channel) = (at / 4 % WIDTH, at / 4 / WIDTH, at % 4);
        let noise = at.wrapping_mul(0x9e37_79b9) >> 30;
        (x * channel / 3 + x * y / 256 + noise) as u8
    };
    let pixels: Vec<_> = (0..4 * WIDTH * HEIGHT).map(shade).collect();
    (0..times).fold(0, |_, _| round_trip(black_box(&pixels)))
}
