# make BUILD=/some/folder
BUILD ?= build
ARCH ?= native
NVCC ?= nvcc
FLAGS = -arch=$(ARCH) -O2 -I../../../workloads

all: $(addprefix $(BUILD)/,backlog crash graphs nested signalled)

$(BUILD)/backlog: backlog.cu | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@
$(BUILD)/crash $(BUILD)/signalled: $(BUILD)/%: %.cu | $(BUILD)
	$(NVCC) -arch=$(ARCH) -g -G -I../../../workloads $< -o $@
$(BUILD)/graphs: graphs.cu | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@ -ldl
$(BUILD)/nested: nested.cu | $(BUILD)
	$(NVCC) $(FLAGS) -rdc=true $< -o $@ -lcudadevrt
$(BUILD):
	mkdir -p $@
