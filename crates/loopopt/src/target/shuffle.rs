//! The kinds of shuffle that targets have single instructions for.

/// What a shuffle does. A size is that of the elements that it moves whole, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shuffle {
    /// Interleaves the low or the high halves of two vectors.
    Zip,
    /// Takes the even or the odd elements of two vectors.
    Unzip(usize),
    /// Takes 16 consecutive bytes of two vectors.
    Window,
    /// Moves the elements of one vector.
    Permute(usize),
    /// Anything else.
    Mix,
}

impl Shuffle {
    /// The mask that fills element `i` of `size` bytes with element `source(i)` of two vectors.
    pub fn mask(size: usize, source: impl Fn(usize) -> usize) -> [u8; 16] {
        std::array::from_fn(|byte| (source(byte / size) * size + byte % size) as u8)
    }

    pub fn zip(size: usize, high: bool) -> [u8; 16] {
        let lanes = 16 / size;
        Shuffle::mask(size, |i| {
            i / 2 + i % 2 * lanes + usize::from(high) * lanes / 2
        })
    }

    pub fn unzip(size: usize, odd: bool) -> [u8; 16] {
        Shuffle::mask(size, |i| 2 * i + usize::from(odd))
    }

    pub(super) fn classify(mask: &[u8; 16]) -> Shuffle {
        let whole =
            |size: usize| *mask == Shuffle::mask(size, |i| usize::from(mask[i * size]) / size);
        let size = [8, 4, 2].into_iter().find(|&size| whole(size)).unwrap_or(1);
        let either = |shape: fn(usize, bool) -> [u8; 16]| {
            [false, true]
                .iter()
                .any(|&second| *mask == shape(size, second))
        };
        if either(Shuffle::zip) {
            Shuffle::Zip
        } else if either(Shuffle::unzip) {
            Shuffle::Unzip(size)
        } else if mask.iter().all(|&byte| byte < 16) {
            Shuffle::Permute(size)
        } else if mask.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            Shuffle::Window
        } else {
            Shuffle::Mix
        }
    }
}
