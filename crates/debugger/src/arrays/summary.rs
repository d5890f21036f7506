//! The statistics and the outline of an array, made where it lies, so that its size does not matter to the shell.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::{Element, Layout};

const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub min: f64,
    pub max: f64,
}

impl Span {
    pub fn widened(span: Option<Self>, value: f64) -> Option<Self> {
        let Self { min, max } = span.unwrap_or(Self { min: value, max: value });
        Some(Self { min: min.min(value), max: max.max(value) })
    }
}

/// A complex number counts as its magnitude. Positions start at 0, in the order of memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    pub is_scalar: bool,
    /// Of the finite values.
    pub span: Option<Span>,
    pub mean: Option<f64>,
    /// NaN and Inf.
    pub bad_count: u64,
    pub first_bad: Option<(u64, f64)>,
    /// The finite values of equal stretches, so that one spike in millions still shows.
    pub curve: Vec<Option<Span>>,
}

impl Element {
    fn value(self, bytes: &[u8]) -> f64 {
        fn fixed<const COUNT: usize>(bytes: &[u8]) -> [u8; COUNT] {
            bytes.try_into().expect("an element has its size")
        }
        match (self.kind, bytes.len()) {
            ('f', 2) => half::f16::from_ne_bytes(fixed(bytes)).into(),
            ('f', 4) => f32::from_ne_bytes(fixed(bytes)).into(),
            ('f', _) => f64::from_ne_bytes(fixed(bytes)),
            ('c', length) => {
                let (part, (real, imaginary)) =
                    (Self { kind: 'f', bytes: length / 2 }, bytes.split_at(length / 2));
                part.value(real).hypot(part.value(imaginary))
            }
            ('i', 1) => i8::from_ne_bytes(fixed(bytes)).into(),
            ('i', 2) => i16::from_ne_bytes(fixed(bytes)).into(),
            ('i', 4) => i32::from_ne_bytes(fixed(bytes)).into(),
            ('i', _) => i64::from_ne_bytes(fixed(bytes)) as f64,
            (_, 1) => bytes[0].into(),
            (_, 2) => u16::from_ne_bytes(fixed(bytes)).into(),
            (_, 4) => u32::from_ne_bytes(fixed(bytes)).into(),
            _ => u64::from_ne_bytes(fixed(bytes)) as f64,
        }
    }
}

impl Summary {
    pub fn of(layout: &Layout, mut bytes: impl Read, curve_points: u16) -> io::Result<Self> {
        let (element, count): (_, u64) = (layout.element, layout.shape.iter().product());
        let mut summary = Self { count, is_scalar: layout.shape.is_empty(), ..Self::default() };
        let mut curve = vec![None; count.min(curve_points.max(1).into()) as usize];
        let points = curve.len() as u128;
        let start_of = |point: usize| (point as u128 * u128::from(count) / points) as u64;
        // Each value is divided by a power of two first, which is exact, so that the sum cannot overflow.
        let (scale, mut sum, mut chunk) = ((count.next_power_of_two() as f64).recip(), 0.0, Vec::new());
        for (point, span) in curve.iter_mut().enumerate() {
            let (mut position, end) = (start_of(point), start_of(point + 1));
            while position < end {
                chunk.resize(((end - position) * element.bytes as u64).min(CHUNK_BYTES) as usize, 0);
                bytes.read_exact(&mut chunk)?;
                let mut chunk_sum = 0.0;
                for value in chunk.chunks_exact(element.bytes).map(|bytes| element.value(bytes)) {
                    if value.is_finite() {
                        (*span, chunk_sum) = (Span::widened(*span, value), chunk_sum + value * scale);
                    } else {
                        summary.bad_count += 1;
                        summary.first_bad.get_or_insert((position, value));
                    }
                    position += 1;
                }
                sum += chunk_sum;
            }
        }
        summary.span = curve.iter().flatten().flat_map(|span| [span.min, span.max]).fold(None, Span::widened);
        let mean = sum / ((count - summary.bad_count) as f64 * scale);
        summary.mean = summary.span.map(|span| mean.clamp(span.min, span.max));
        summary.curve = curve;
        Ok(summary)
    }
}
