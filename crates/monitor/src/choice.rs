//! The ways to name a GPU.

use crate::{Gpu, Part, Pci};

/// Serial numbers are digits too, and longer.
fn as_index(id: &str) -> Option<u32> {
    id.parse().ok().filter(|_| id.len() < 10)
}

/// What [`names`] needs to have been read. An index needs nothing.
pub fn naming_part(id: &str) -> Option<Part> {
    match id {
        _ if as_index(id).is_some() => None,
        _ if id.starts_with("GPU-") => Some(Part::Uuid),
        _ if Pci::parse_address(id).is_some() => Some(Part::Pci),
        _ => Some(Part::Serial),
    }
}

/// Whether `id` is the GPU's index, UUID, bus id or serial number.
pub fn names(id: &str, gpu: &Gpu) -> bool {
    if let Some(index) = as_index(id) {
        return index == gpu.index;
    }
    gpu.uuid.as_deref() == Ok(id)
        || gpu.serial.as_deref() == Ok(id)
        || gpu.pci.as_ref().is_ok_and(|pci| Pci::parse_address(id) == Some(pci.address()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Vendor;

    proptest! {
        #![proptest_config(gpuscope_test_support::seeded(256))]

        #[test]
        fn a_bus_id_names_its_gpu_alone(domain: u16, bus: u8, device in 0..32u32, junk in "\\PC{0,12}") {
            let pci = Pci { domain: domain.into(), bus: bus.into(), device, function: 0, device_id: 0, subsystem_id: 0 };
            let (id, mut gpu) = (pci.bus_id(), Gpu::new(u32::MAX, Vendor::Nvidia));
            gpu.pci = Ok(pci);
            prop_assert!(names(&id, &gpu) && names(&id[4..].to_lowercase(), &gpu));
            prop_assert_eq!(names(&id[9..], &gpu), domain == 0);
            prop_assert!(!names(&junk, &gpu));
        }
    }
}
