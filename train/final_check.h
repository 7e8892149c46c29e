/* No step's loss shows what the last update did, so this tries a member's weights on a few rows. */
#ifndef MLPC_TRAIN_FINAL_CHECK_H
#define MLPC_TRAIN_FINAL_CHECK_H

#include "train/member.h"

/* Fails with STATUS_DIVERGED if the weights that it ends with are wild. */
Status final_check(const Member *member);

#endif
