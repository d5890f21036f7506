# make BUILD=/some/folder [all|mpi]
BUILD ?= build
ARCH ?= native
NVCC ?= nvcc
FLAGS = -arch=$(ARCH) -O2 -lineinfo

all: $(addprefix $(BUILD)/,zoo storm edges faults kernels replays slips halves spin)
mpi: $(addprefix $(BUILD)/,axpy_mpi jacobi ranks)

$(BUILD)/zoo: zoo.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) -rdc=true $< -o $@ -lcuda -lcudadevrt
$(BUILD)/faults $(BUILD)/edges: $(BUILD)/%: %.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@ -lcuda -ldl
$(BUILD)/replays: replays.cu replays_owner.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) $(filter %.cu,$^) -o $@ -ldl
$(BUILD)/axpy_mpi: axpy_mpi.cu check.h | $(BUILD)
	$(NVCC) -arch=$(ARCH) -g -G -ccbin mpicxx $< -o $@
$(BUILD)/jacobi: jacobi.f90 | $(BUILD)
	mpif90 -g -O2 -fopenmp $< -o $@
$(BUILD)/ranks: ranks.c | $(BUILD)
	mpicc -g -O0 $< -o $@
$(BUILD)/%: %.cu check.h | $(BUILD)
	$(NVCC) $(FLAGS) $< -o $@ -ldl
$(BUILD):
	mkdir -p $@
