# Finds CUDA by itself and builds without it. CUDA=0 leaves it out; BUILD names the output folder.
BUILD ?= build
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(NVCC),1,0)

CFLAGS ?= -O2 -g
NVCCFLAGS ?= -O3
C_FLAGS = -std=c11 -D_GNU_SOURCE -I. -Wall -Wextra $(WERROR) -fPIC -fvisibility=hidden -fopenmp \
          -fno-math-errno -MMD -MP $(shell pkg-config --cflags openblas jansson) $(CFLAGS)
NVCC_FLAGS = -std=c++17 -I. -MMD -MP -Xcompiler -Wall,-Wextra,-fPIC,-fvisibility=hidden,-fopenmp \
             $(if $(WERROR),-Werror all-warnings -Xcompiler -Werror) $(NVCCFLAGS)
LIBS = $(shell pkg-config --libs openblas jansson zlib) -lcsv -lm -ldl

# Hopper's own instructions need sm_90a; the rest runs on sm_80 and, through PTX, on anything later.
HOPPER_ARCH = -gencode=arch=compute_90a,code=sm_90a
CUDA_ARCH = '-gencode=arch=compute_80,code=[sm_80,compute_80]' $(HOPPER_ARCH)
$(BUILD)/kernels/cuda/hopper/%: CUDA_ARCH = $(HOPPER_ARCH)

SOURCES := $(wildcard *.c $(addsuffix /*.c,base comm data model optim kernels/cpu))
ifeq ($(CUDA),1)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
SOURCES += $(wildcard kernels/cuda/*.c kernels/cuda/*.cu kernels/cuda/hopper/*.cu)
C_FLAGS += -isystem $(CUDA_HOME)/include
LIBS += -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcudart_static -lstdc++ -lrt
else
SOURCES += kernels/no_cuda.c
endif
objects = $(patsubst %,$(BUILD)/%.o,$(1))

TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/test_*.c))
TEST_SUPPORT := $(filter-out tests/test_%,$(wildcard tests/*.c))

.PHONY: all test clean
.SECONDARY:
all: $(BUILD)/mlpc

$(BUILD)/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -c $< -o $@

$(BUILD)/%.cu.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) $(CUDA_ARCH) -c $< -o $@

$(BUILD)/libmlpc.a: $(call objects,$(SOURCES))
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/mlpc: $(call objects,$(wildcard cli/*.c)) $(BUILD)/libmlpc.a
	$(CC) $(CFLAGS) -fopenmp $^ $(LDFLAGS) $(LIBS) -o $@

$(BUILD)/tests/test_%: $(call objects,tests/test_%.c $(TEST_SUPPORT)) $(BUILD)/libmlpc.a
	$(CC) $(CFLAGS) -fopenmp $^ $(LDFLAGS) $(LIBS) -lcmocka -o $@

test: $(TESTS)
	@set -e; for test in $^; do $$test; done

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
