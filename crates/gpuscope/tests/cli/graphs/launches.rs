//! `--kind launches`.

use std::fs;

use super::{Drawing, trace};
use crate::bench::{Bench, repository, run};

fn with_cubins() -> Bench {
    let bench = Bench::new();
    for (name, file) in [("zoo", "zoo.sm_90.cubin"), ("nested", "nested.sm_80.cubin")] {
        fs::copy(repository().join("tests/cubins").join(file), bench.path(name)).unwrap();
    }
    fs::write(bench.path("cut"), &fs::read(bench.path("zoo")).unwrap()[..999]).unwrap();
    bench
}

#[test]
fn loaded_cubins_give_parents_and_children() {
    let bench = with_cubins();
    bench.record("", "module:zoo module:cut module:nested module:zoo launch:3:_Z6parentv");
    let drawing = Drawing::of(&bench, "run --kind launches");
    drawing.notes("(static)").warns("1 cubin could not be searched");
    let expected = [
        "indirect > a kernel through a pointer",
        "middle > hidden",
        "middle > leaf",
        "middle > sized<3>",
        "parent > child",
        "recurse > recurse",
        "top > middle",
        "top > other_leaf",
    ];
    assert_eq!(drawing.arrows, expected);
    let chosen = Drawing::of(&bench, "run --kind launches --name child");
    assert_eq!(chosen.boxes, ["parent | 3 launches from the host, 3.00 us", "child"]);
    Drawing::of(&bench, "run --kind launches --name alone")
        .warns("In 3 cubins, no kernel that --name matches");
}

#[test]
fn an_import_needs_its_cubins_named() {
    let (bench, input) = (with_cubins(), trace("zoo.nsys.sqlite.gz"));
    Drawing::of(&bench, &format!("{input} --kind launches")).warns("is not known").warns("--cubin");
    let drawing = Drawing::of(&bench, &format!("--kind launches --cubin zoo {input}"));
    assert_eq!(drawing.boxes, ["parent | 1 launch from the host, 22.4 us", "child"]);
    for (file, cause) in
        [("cut", "cut or damaged"), (&input, "not a cubin"), (".", "not a file"), ("none", "No such file")]
    {
        run(&mut bench.gpuscope(&format!("graph {input} --kind launches -o out.svg --cubin {file}")))
            .exits(1)
            .says(cause);
    }
    assert!(!bench.path("out.svg").exists());
}
