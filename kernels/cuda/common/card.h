/* What a GPU offers. The planners read this, and assume nothing else of the card. */
#ifndef MLPC_KERNELS_CUDA_COMMON_CARD_H
#define MLPC_KERNELS_CUDA_COMMON_CARD_H

#include "kernels/backend.h"

/* The fused kernels are compiled once for each of the last three; see fused/form.cuh. */
typedef enum {
    INSTRUCTIONS_SM75,  /* no bf16 or tf32 */
    INSTRUCTIONS_SM80,  /* mma.sync and cp.async */
    INSTRUCTIONS_SM90,  /* also TMA and stmatrix, which every later card has */
    INSTRUCTIONS_SM90A, /* also wgmma and setmaxnreg, which only Hopper has */
} Instructions;

typedef struct {
    int architecture; /* 86 for sm_86 */
    Instructions instructions;
    int sms;
    int shared_bytes; /* the most for one block */
    bool clusters;    /* whether kernels may use thread block clusters */
    bool pdl;         /* whether they use programmatic dependent launch (PDL) */
    bool imitated;    /* under MLPC_CARD */
} Card;

FORMULA bool has_tma(const Card *card) { return card->instructions >= INSTRUCTIONS_SM90; }
FORMULA bool has_wgmma(const Card *card) { return card->instructions == INSTRUCTIONS_SM90A; }

enum { HOPPER_SHARED_BYTES = 227 * 1024 };

/* The card that MLPC_CARD knows by a name such as "sm_86", with that many SMs. */
C_API Status card_named(Card *, const char *name, int sms);
/* The current GPU as it is, or as MLPC_CARD asks it to behave. */
C_API Status card_find(Card *, int gpu);

#endif
