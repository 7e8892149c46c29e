// The GEMM, the strips and the rows kernel each have one source, which the Makefile compiles in up
// to three forms. The forms differ in the primitives beneath the kernels:
//
//   form    cards                     products (multiply.cuh)   loads (load.cuh)
//   sm80    Ampere and Ada            mma.sync                  cp.async, by a warp
//   sm90    Blackwell and later       mma.sync                  TMA, by one thread
//   sm90a   Hopper                    wgmma                     TMA, by one thread
//
// IN_FORM names a kernel's launcher for the form. forms.c calls the one that suits the card.
#pragma once

#if defined(FORM_sm80)
#define HAS_TMA 0
#define HAS_WGMMA 0
#define IN_FORM(name) name##_sm80
#elif defined(FORM_sm90)
#define HAS_TMA 1
#define HAS_WGMMA 0
#define IN_FORM(name) name##_sm90
#else
#define HAS_TMA 1
#define HAS_WGMMA 1
#define IN_FORM(name) name##_sm90a
#endif
