# make BUILD=/some/folder
BUILD ?= build
ARCH ?= native
NVCC ?= nvcc
FLAGS = -arch=$(ARCH) -O2 -I../../../workloads

all: $(addprefix $(BUILD)/,graphs nested)

$(BUILD)/graphs: graphs.cu | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@ -ldl
$(BUILD)/nested: nested.cu | $(BUILD)
	$(NVCC) $(FLAGS) -rdc=true $< -o $@ -lcudadevrt
$(BUILD):
	mkdir -p $@
