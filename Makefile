# Finds CUDA, NCCL and MPI by itself and builds without them. CUDA=0, NCCL=0 or MPI=0 leaves one out.
# BUILD names the output folder.
BUILD ?= build
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
OLD_NVCC := $(if $(NVCC),$(shell $(NVCC) --version | grep -Eo 'release (.\.|1[01]\.|12\.0)[0-9]*'))
$(if $(OLD_NVCC),$(warning nvcc is $(OLD_NVCC); building for the CPU alone, as the GPU needs 12.1))
CUDA ?= $(if $(OLD_NVCC),0,$(if $(NVCC),1,0))
MPICC ?= mpicc
MPI ?= $(if $(shell command -v $(MPICC)),1,0)
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
OBJCOPY ?= objcopy
PYTHON ?= python3
FASHION ?= /usr/share/datasets/fashion-mnist

VERSION := $(shell sed -n 's/^.define MLPC_VERSION "\(.*\)"/\1/p' mlpc.h)
SONAME := libmlpc.so.$(basename $(VERSION))

CFLAGS ?= -O2 -g
NVCCFLAGS ?= -O3
C_FLAGS = -std=c11 -D_GNU_SOURCE -I. -Wall -Wextra $(WERROR) -fPIC -fvisibility=hidden -fopenmp \
          -fno-math-errno -fno-trapping-math -MMD -MP $(shell pkg-config --cflags openblas jansson) $(CFLAGS)
NVCC_FLAGS = -std=c++17 -I. -MMD -MP -Xcompiler -Wall,-Wextra,-fPIC,-fvisibility=hidden \
             -Xcompiler -fno-exceptions,-fno-threadsafe-statics \
             $(if $(WERROR),-Werror all-warnings -Xcompiler -Werror) $(NVCCFLAGS)
# OpenBLAS, cuBLASLt, NCCL and MPI are missing here because each is loaded only when a run needs it.
LIBS = $(shell pkg-config --libs jansson zlib) -lcsv -fopenmp -lm -ldl

# CARDS lists the architectures to build for, as in CARDS=86. The last also gets PTX, for later ones.
NVCC_CARDS := $(subst sm_,,$(if $(filter 1,$(CUDA)),$(shell $(NVCC) --list-gpu-code)))
CARDS ?= $(filter $(NVCC_CARDS),75 80 90 100 120)
AMPERE := $(filter 8%,$(CARDS))
HOPPER := $(filter 90,$(CARDS))
LATER := $(filter 1%,$(CARDS))
# $(call gencode,PTX VERSION,CARDS)
comma := ,
codes = $(strip $(2:%=sm_%) $(if $(filter $(lastword $(CARDS)),$(2)),compute_$(1)))
target = '-gencode=arch=compute_$(1),code=[$(subst $() ,$(comma),$(codes))]'
gencode = $(if $(strip $(2)),$(target))
CUDA_ARCH = $(foreach card,$(CARDS),$(call gencode,$(card),$(card)))
# The forms of the fused kernels, from kernels/cuda/fused/form.cuh. Hopper gets all, for MLPC_CARD.
FORMS := $(if $(AMPERE),sm80) $(if $(LATER),sm90) $(if $(HOPPER),sm90a)
ARCH_sm80 = $(call gencode,80,$(AMPERE) $(HOPPER))
ARCH_sm90 = $(call gencode,90,$(HOPPER) $(LATER))
ARCH_sm90a = -gencode=arch=compute_90a,code=sm_90a
in_folders = $(foreach design,$(1),kernels/cuda/$(design)/$(design).cu)
FUSED := $(call in_folders,gemm strips rows)
HOPPER_ONLY := $(call in_folders,cluster tiles)
$(HOPPER_ONLY:%=$(BUILD)/%.o): CUDA_ARCH = $(ARCH_sm90a)

SOURCES := $(wildcard *.c $(addsuffix /*.c,api base comm data/read data/encode model model/file \
                                           optim predict train train/settings kernels/cpu))
ifeq ($(CUDA),1)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
# In this order, a parallel build does not end with one slow file compiling alone.
SOURCES := $(wildcard $(foreach in,kernels/cuda/* kernels/cuda comm/cuda,$(in)/*.cu $(in)/*.c)) \
           $(filter-out comm/no_cuda.c,$(SOURCES))
SOURCES := $(foreach form,$(FORMS),$(FUSED:%=%.$(form))) \
           $(filter-out $(FUSED) $(if $(HOPPER),,$(addsuffix %,$(dir $(HOPPER_ONLY)))),$(SOURCES))
CUDA_TESTS := $(patsubst %.cu,$(BUILD)/%,$(wildcard tests/test_*.cu))
C_FLAGS += -isystem $(CUDA_HOME)/include $(FORMS:%=-DWITH_%)
LIBS += -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcudart_static -lrt
NCCL ?= $(shell $(CC) $(C_FLAGS:-M%=) -E -include nccl.h -xc /dev/null >/dev/null 2>&1 && echo 1)
RANK_FLAGS := $(if $(filter 1,$(NCCL)),-DWITH_NCCL)
else
SOURCES += kernels/no_cuda.c
endif
ifeq ($(MPI),1)
MPI_FLAGS := $(shell $(MPICC) -show)
MPI_NAME := lib$(patsubst -l%,%,$(firstword $(filter -l%,$(MPI_FLAGS)))).so
MPI_FILE := $(firstword $(realpath $(patsubst -L%,%/$(MPI_NAME),$(filter -L%,$(MPI_FLAGS))) \
                                   $(shell $(CC) -print-file-name=$(MPI_NAME))))
MPI_SONAME := $(shell objdump -p $(MPI_FILE) | sed -n 's/ *SONAME *//p')
RANK_FLAGS += $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_FLAGS))) \
              -DMPI_LIBRARY=\"$(dir $(MPI_FILE))$(MPI_SONAME)\"
endif
C_FLAGS += $(RANK_FLAGS)
objects = $(patsubst %,$(BUILD)/%.o,$(1))

TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/test_*.c)) $(CUDA_TESTS)
TEST_SUPPORT := $(filter-out tests/test_%,$(wildcard tests/*.c))
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
LINK = $(CC) $(CFLAGS) $(filter %.o %.a,$^) $(LDFLAGS) $(LIBS) -o $@
# For the targets that start a second make, after installing what it needs.
PARALLEL = --no-print-directory $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: all python demo dev test test-gpu test-programs check check-python sanitize fuzz parity \
        lint install uninstall dist clean FORCE
.SECONDARY:
.DELETE_ON_ERROR:
all: $(addprefix $(BUILD)/,mlpc libmlpc.a libmlpc.so)

$(BUILD)/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -c $< -o $@

$(BUILD)/%.cu.o: %.cu $(BUILD)/cards
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) $(CUDA_ARCH) -c $< -o $@

define FORM_RULE
$(BUILD)/%.cu.$(1).o: %.cu $(BUILD)/cards
	@mkdir -p $$(@D)
	$$(NVCC) $$(NVCC_FLAGS) -DFORM_$(1) $$(ARCH_$(1)) -c $$< -o $$@
endef
$(foreach form,$(FORMS),$(eval $(call FORM_RULE,$(form))))

$(BUILD)/cards: FORCE
	@mkdir -p $(@D)
	@echo '$(CARDS)' | cmp -s - $@ || echo '$(CARDS)' > $@
$(call objects,kernels/cuda/backend.c kernels/cuda/forms.c): $(BUILD)/cards

# Changes when a source comes or goes, or when CUDA, NCCL or MPI is switched.
$(BUILD)/sources: FORCE
	@mkdir -p $(@D)
	@echo '$(SOURCES) $(RANK_FLAGS)' | cmp -s - $@ || echo '$(SOURCES) $(RANK_FLAGS)' > $@
$(call objects,comm/mpi.c comm/cuda/nccl.c $(wildcard tests/test_ranks*.c)): $(BUILD)/sources

# Every symbol, for tests and experiments.
$(BUILD)/internal.a: $(call objects,$(SOURCES)) $(BUILD)/sources
	rm -f $@ && $(AR) rcs $@ $(filter %.o,$^)

# One object, so that all but mlpc_* can be made local.
$(BUILD)/libmlpc.o: $(BUILD)/internal.a
	$(LD) -r --force-group-allocation --whole-archive $< -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='mlpc_*' $@

$(BUILD)/libmlpc.a: $(BUILD)/libmlpc.o
	rm -f $@ && $(AR) rcs $@ $<

$(BUILD)/libmlpc.so: $(BUILD)/libmlpc.o
	$(LINK) -shared -Wl,-soname,$(SONAME),--exclude-libs,ALL
	ln -sf libmlpc.so $(BUILD)/$(SONAME)

# The library keeps its own copies of these helpers to itself.
COMMAND_SOURCES := $(wildcard cli/*.c) base/error.c base/grow.c base/suggest.c
$(BUILD)/mlpc: $(call objects,$(COMMAND_SOURCES)) $(BUILD)/libmlpc.a
	$(LINK)

# The Python package, as it goes into a wheel. The run paths find cuBLASLt where pip puts it.
PACKAGE := $(BUILD)/python/mlpc
FOR_WHEEL = -s -Wl,-rpath,'$$ORIGIN/../nvidia/cu13/lib:$$ORIGIN/../nvidia/cublas/lib'
WITH_PACKAGE = PYTHONPATH=$(abspath $(BUILD))/python $(PYTHON)
python: $(PACKAGE)/_ffi.py $(BUILD)/python/bin/mlpc

$(BUILD)/python/bin/mlpc: $(call objects,$(COMMAND_SOURCES)) $(BUILD)/libmlpc.a
	@mkdir -p $(@D)
	$(LINK) $(FOR_WHEEL)

$(PACKAGE)/libmlpc.so: $(BUILD)/libmlpc.o
	@mkdir -p $(@D)
	$(LINK) $(FOR_WHEEL) -shared -Wl,--exclude-libs,ALL

$(PACKAGE)/_ffi.py: $(PACKAGE)/libmlpc.so mlpc.h python/mlpc $(wildcard python/*.* python/mlpc/*.*)
	rm -f $(@D)/*.py && cp python/mlpc/*.* $(@D)
	$(PYTHON) python/generate.py $(@D) mlpc.h python/dlpack.h

$(BUILD)/examples/%: $(call objects,examples/%.c) $(BUILD)/libmlpc.a
	$(LINK)

$(BUILD)/tests/test_%: $(call objects,tests/test_%.c $(TEST_SUPPORT)) $(BUILD)/internal.a
	$(LINK) -lcmocka

# This test stands in for the GPU.
$(BUILD)/tests/test_seats: LIBS += -Wl,--wrap=cuda_open,--wrap=cuda_device_count,--wrap=cuda_check_gpu

$(BUILD)/tests/test_comm_processes: LIBS += -Wl,--wrap=cudaGraphInstantiate

$(CUDA_TESTS): $(BUILD)/%: $(call objects,%.cu $(TEST_SUPPORT)) $(BUILD)/internal.a
	$(LINK) -lcmocka

# Each dev/*.cu is an experiment. Their harness is C++ with exceptions, and has a test of its own.
EXPERIMENTS := $(patsubst %.cu,$(BUILD)/%,$(wildcard dev/*.cu))
HARNESS_TEST := $(BUILD)/tests/test_harness
dev: $(if $(filter 1,$(CUDA)),$(EXPERIMENTS))
	@[ $(CUDA) = 1 ] || { echo "The experiments need the CUDA toolkit: no nvcc, or CUDA=0"; exit 1; }

$(EXPERIMENTS:%=%.cu.o): CUDA_ARCH = '-gencode=arch=compute_80,code=[sm_80,compute_80]' $(ARCH_sm90a)
$(BUILD)/dev/%.cu.o $(BUILD)/tests/test_harness%.o: NVCC_FLAGS += --extended-lambda \
    -Xcompiler -fexceptions,-fopenmp
$(EXPERIMENTS) $(HARNESS_TEST): LIBS += -Wl,--as-needed -lcublas -lcublasLt -lstdc++
$(HARNESS_TEST): $(BUILD)/dev/harness.a

$(BUILD)/dev/harness.a: $(call objects,$(wildcard dev/harness/*.cu))
	rm -f $@ && $(AR) rcs $@ $^

$(EXPERIMENTS): $(BUILD)/%: $(call objects,%.cu tests/reference.c) $(BUILD)/dev/harness.a \
    $(BUILD)/internal.a
	$(LINK)

demo:
	@FASHION=$(FASHION) scripts/packages build demo
	@$(MAKE) $(PARALLEL) -s $(BUILD)/mlpc
	$(BUILD)/mlpc train $(FASHION)/train-images-idx3-ubyte.gz \
	    --labels $(FASHION)/train-labels-idx1-ubyte.gz --out $(BUILD)/demo --overwrite
	$(BUILD)/mlpc eval $(BUILD)/demo $(FASHION)/t10k-images-idx3-ubyte.gz \
	    --labels $(FASHION)/t10k-labels-idx1-ubyte.gz

test-gpu: export MLPC_REQUIRE_GPU = 1
test test-gpu:
	@scripts/packages build test
	@$(MAKE) $(PARALLEL) check
	@python=$$(PYTHON=$(PYTHON) BUILD=$(BUILD) scripts/python-packages test \
	    $(if $(MLPC_REQUIRE_GPU),torch)) && $(MAKE) $(PARALLEL) check-python PYTHON=$$python

test-programs: all $(TESTS) $(EXAMPLES)

# These two are `make test` without the installing.
check: test-programs
	@failed=; for test in $(TESTS); do $$test || failed="$$failed $$test"; done; \
	    [ -z "$$failed" ] || { echo "FAILED:$$failed"; exit 1; }

check-python: python
	$(WITH_PACKAGE) -m pytest -q -rs

# Scope tracking and -O1 would keep the kernels' register tiles in memory, at five times the cost.
sanitize:
	@$(MAKE) $(PARALLEL) check BUILD=$(BUILD)/sanitize CUDA=0 CFLAGS='-O2 -g1 \
	    -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope'

parity: $(BUILD)/mlpc python
	$(PYTHON) tests/parity.py $<
	$(PYTHON) tests/parity.py $< --sweep --cases 2
	$(WITH_PACKAGE) tests/tables.py $<

FUZZERS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_SECONDS ?= 600
fuzz:
	@$(MAKE) $(PARALLEL) $(FUZZERS:%=$(BUILD)/fuzz/fuzz_%) BUILD=$(BUILD)/fuzz CUDA=0 CC=clang \
	    CFLAGS='-O1 -g -Wno-pass-failed -fsanitize=fuzzer-no-link,address,undefined \
	    -fno-sanitize-recover=all'
	set -e; cd $(BUILD)/fuzz; for name in $(FUZZERS); do mkdir -p corpus/$$name; \
	    ./fuzz_$$name corpus/$$name $(CURDIR)/tests/fixtures -timeout=20 \
	    -dict=$(CURDIR)/tests/fuzz/words.dict -max_total_time=$(FUZZ_SECONDS); done

$(BUILD)/fuzz_%: $(call objects,tests/fuzz/%.c tests/sample.c) $(BUILD)/internal.a
	$(LINK) -fsanitize=fuzzer

CODE = $(shell find . -path ./build -prune -o -regex '.*\.\(c\|h\|inc\|cu\|cuh\)' -printf '%P\n')
lint: python
	clang-format --dry-run --Werror $(CODE)
	printf '%s\n' $(filter-out $(if $(filter 0,$(CUDA)),kernels/cuda/% comm/cuda/% dev/% tests/test_cuda%),\
	    $(filter %.c,$(CODE))) | xargs -P $(shell nproc) -I{} \
	    clang-tidy --quiet {} -- $(filter-out -MMD -MP,$(C_FLAGS))
	shellcheck .ci/run scripts/* tests/*.sh
	$(PYTHON) -m ruff check .
	MYPYPATH=$(BUILD)/python $(PYTHON) -m mypy .

# The run path lets a program start at once, with no ldconfig or LD_LIBRARY_PATH.
RUN_PATH = -Wl,-rpath,$${libdir}
define PKG_CONFIG_FILE
prefix=$(PREFIX)
libdir=$(LIBDIR)

Name: mlpc
Description: Trains multilayer perceptrons on a CPU or a GPU
Version: $(VERSION)
Cflags: -I$${prefix}/include
Libs: -L$${libdir} $(if $(filter-out /usr,$(PREFIX)),$(RUN_PATH)) -lmlpc
Libs.private: $(LIBS)
endef

# The last line removes what `sudo make install` would leave to root in the build folder.
install: all
	$(file >$(BUILD)/mlpc.pc,$(PKG_CONFIG_FILE))
	$(BUILD)/mlpc --man > $(BUILD)/mlpc.1
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/mlpc
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include" mlpc.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man1" $(BUILD)/mlpc.1
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)/pkgconfig" $(BUILD)/mlpc.pc
	install -m 644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/libmlpc.a
	install $(BUILD)/libmlpc.so "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libmlpc.so"
	rm $(BUILD)/mlpc.pc $(BUILD)/mlpc.1

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -f bin/mlpc include/mlpc.h share/man/man1/mlpc.1
	cd "$(DESTDIR)$(LIBDIR)" && rm -f libmlpc.a libmlpc.so $(SONAME) pkgconfig/mlpc.pc

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=mlpc-$(VERSION)/ -o $(BUILD)/mlpc-$(VERSION).tar.gz HEAD

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
