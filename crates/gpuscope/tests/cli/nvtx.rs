//! A program built with NVIDIA's own NVTX headers.

use gpuscope_test_support::{compile, cuda_releases};
use serde_json::json;

use crate::bench::{Bench, by, run};

const PROGRAM: &str = r#"
    #include <nvtx3/nvToolsExt.h>
    #include <cstdio>
    #include <thread>
    static nvtxEventAttributes_t with(int type, nvtxMessageValue_t message) {
      nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
      attributes.messageType = type;
      attributes.message = message;
      return attributes;
    }
    int main() {
      nvtxDomainHandle_t solver = nvtxDomainCreateA("solver"), wide = nvtxDomainCreateW(L"löser");
      auto narrow = with(NVTX_MESSAGE_TYPE_ASCII, {.ascii = "narrow"});
      auto unicode = with(NVTX_MESSAGE_TYPE_UNICODE, {.unicode = L"步骤"});
      auto registered = with(NVTX_MESSAGE_TYPE_REGISTERED, {.registered = nvtxDomainRegisterStringA(solver, "registered")});
      auto registered_wide = with(NVTX_MESSAGE_TYPE_REGISTERED, {.registered = nvtxDomainRegisterStringW(wide, L"größe")});

      // Each domain has a stack of its own.
      printf("%d ", nvtxRangePushA("outer"));
      printf("%d ", nvtxDomainRangePushEx(solver, &registered));
      printf("%d ", nvtxRangePushW(L"inner"));
      printf("%d ", nvtxRangePushEx(&unicode));
      for (int i = 0; i < 3; i++) printf("%d ", nvtxRangePop());
      printf("%d ", nvtxRangePop() < 0);
      printf("%d", nvtxDomainRangePop(solver));
      nvtxDomainRangePushEx(wide, &registered_wide);

      nvtxRangeId_t ids[] = {nvtxRangeStartA("a"), nvtxRangeStartW(L"w"), nvtxRangeStartEx(&narrow)};
      nvtxRangeId_t in_domain = nvtxDomainRangeStartEx(solver, &unicode);
      std::thread([&] {
        for (auto id : ids) nvtxRangeEnd(id);
        nvtxDomainRangeEnd(solver, in_domain);
      }).join();

      nvtxMarkA("a");
      nvtxMarkW(L"w");
      nvtxMarkEx(&narrow);
      nvtxDomainMarkEx(solver, &registered);
      nvtxMarkA(nullptr);
      nvtxNameOsThreadA(1, "not handled, and harmless");
      nvtxDomainDestroy(solver);
    }"#;

#[test]
fn every_kind_of_range_and_mark_is_recorded_without_cuda() {
    for release in cuda_releases().unwrap_or_default().iter().filter(|release| release.version.0 >= 13) {
        let bench = Bench::new();
        let flags = [release.include_flags(), vec!["-ldl".into(), "-pthread".into()]].concat();
        let Some(()) = compile(PROGRAM, &flags, &bench.path("annotated")) else { return };
        assert_eq!(
            run(&mut bench.gpuscope("record -o run -- ./annotated")).exits(0).stdout,
            "0 0 1 2 2 1 0 1 0"
        );
        let labels = |table| {
            let label = |row: &serde_json::Value| {
                let domain = row["domain"].as_str().map_or(String::new(), |domain| format!("{domain}:"));
                domain + row["name"].as_str().unwrap()
            };
            let mut labels: Vec<String> = bench.table(table).iter().map(label).collect();
            labels.sort();
            labels.join(" ")
        };
        assert_eq!(labels("ranges"), "a inner löser:größe narrow outer solver:registered solver:步骤 w 步骤");
        assert_eq!(labels("marks"), " a narrow solver:registered w");
        let unclosed = bench.table("ranges").into_iter().filter(|row| row["unclosed"] != 0).collect();
        assert_eq!(by(&unclosed, "name", "unclosed"), json!({"größe": 1}));

        run(&mut bench.gpuscope("record --force -o run --range solver:registered -- ./annotated")).exits(0);
        assert_eq!(labels("ranges"), "inner outer solver:registered 步骤");
    }
}

/// It gives its annotations to its own profiler only while its domain is null.
#[test]
fn xla_sees_no_domain_while_its_own_profiler_runs() {
    let source = r#"
        #include <nvtx3/nvToolsExt.h>
        #include <cstdio>
        #include <cstdlib>
        static volatile nvtxDomainHandle_t xla, other, late;
        static void call(const char *name) { ((int (*)(int))dlsym(dlopen(getenv("STANDIN"), RTLD_NOW), name))(10); }
        static void print() { printf("%d%d%d ", !!xla, !!other, !!late); }
        int main() {
          xla = nvtxDomainCreateA("TSL"), other = nvtxDomainCreateA("other");
          print();
          call("cuptiActivityEnable");
          late = nvtxDomainCreateA("TSL");
          print();
          call("cuptiActivityDisable");
          print();
        }"#;
    for release in cuda_releases().unwrap_or_default().iter().filter(|release| release.version.0 >= 13) {
        let bench = Bench::new();
        let flags = [release.include_flags(), vec!["-ldl".into()]].concat();
        let Some(()) = compile(source, &flags, &bench.path("xla")) else { return };
        assert_eq!(run(&mut bench.gpuscope("record -o run -- ./xla")).exits(0).stdout, "110 010 110 ");
    }
}
