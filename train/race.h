/* With no flags, a few recipes race as members, and the winner's flags become the run's:
 *
 *     heats: all train for a part of their steps, and pause
 *     final: the better half go on to their end
 *     then the run is planned afresh, as if those flags had been given
 */
#ifndef MLPC_TRAIN_RACE_H
#define MLPC_TRAIN_RACE_H

#include "train/run.h"

/* Whether the settings leave room for a race. */
bool race_allowed(const Settings *settings);
/* Whether a race that has been planned is short enough to be worth it. */
bool race_is_short(const Run *run);

/* The step after which a member waits for the others' heats; 0 if it has too few epochs. */
int64_t race_pause(const Member *member);

/* Once no member has work left: starts the final, or else ends the race. */
Status race_advance(Run *run);

/* Of a race that has ended. The result borrows its flags from the run. With no race, the winner is
 * 0. */
mlpc_candidate race_result(const Run *run, int index);
int race_winner(const Run *run);

#endif
