//! The body of the fuzz target `datatypes`. Its input is a script that builds datatypes out of earlier ones, and
//! each is compared with its type map, written out.

mod checks;
mod script;
mod type_map;

use script::Script;

/// It keeps the nesting below its limit, and the memory within the target's budget.
const MOST_STEPS: usize = 200;

pub fn datatypes(bytes: &[u8]) {
    let mut script = Script::new(bytes);
    for _ in 0..MOST_STEPS {
        if script.has_ended() {
            break;
        }
        if let Some((datatype, map)) = script.build() {
            checks::description(&datatype, &map);
            checks::packing(&datatype, &map, script.count(), [script.byte(), script.byte()]);
            script.keep(datatype, map);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_datatypes_target_passes_random_scripts() {
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Every other script has no huge numbers, and so gets further.
            let most = if seed % 2 == 0 { u8::MAX } else { super::script::HUGE - 1 };
            super::datatypes(&Vec::from_iter((0..rng.usize(..150)).map(|_| rng.u8(..=most))));
        }
    }
}
