//! The device attributes that are declared by hand, against NVIDIA's headers.

#[allow(dead_code, unused_macros)]
mod claims;

use gpuscope_nvidia::driver::devices::ATTRIBUTES;

#[test]
fn attributes_have_the_numbers_of_the_header() {
    for release in gpuscope_test_support::cuda_releases().into_iter().flatten() {
        let claims =
            ATTRIBUTES.map(|(name, number)| (format!("CU_DEVICE_ATTRIBUTE_{name}"), number as usize));
        claims::check(&release, "cuda.h", claims.into());
    }
}
