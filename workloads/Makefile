# make BUILD=/some/folder
BUILD ?= build
ARCH ?= native
NVCC ?= nvcc
FLAGS = -arch=$(ARCH) -O2 -lineinfo

all: $(addprefix $(BUILD)/,zoo storm edges faults kernels replays slips)

$(BUILD)/zoo: zoo.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) -rdc=true $< -o $@ -lcuda -lcudadevrt
$(BUILD)/faults: faults.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@ -lcuda
$(BUILD)/%: %.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@ -ldl
$(BUILD):
	mkdir -p $@
