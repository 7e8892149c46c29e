/* Who trains which member when. None of it changes a bit of any member.
 *
 * Members that one back end can serve form a group. A worker is a host thread with a back end open
 * for one group. It gives each free seat to the group's next waiting member, and moves to another
 * group when there is none left. So optimizer state takes memory only for the seats. */
#ifndef MLPC_TRAIN_CREW_H
#define MLPC_TRAIN_CREW_H

#include <pthread.h>

#include "train/member.h"
#include "train/metrics.h"

typedef struct {
    Plan plan;
    const RowSet *rows;
    const Member *example; /* one with work left, if any has; they all index the same rows */
    int seats;             /* of its back ends; 0 until one has opened */
    int workers;           /* that have one open */
    int waiting;           /* members */
} Group;

/* A validation in progress. A checkpoint leaves it out, so a resume starts it again. */
typedef struct {
    int32_t rows;
    double loss, hits;
} Validation;

typedef struct {
    Member *member; /* NULL while it is free */
    Validation validation;
    bool was_used;
} Seat;

typedef struct Crew Crew;

typedef struct {
    Crew *crew;
    Group *group;
    Backend *backend; /* NULL until it has a group */
    int threads;      /* for that back end */
    Seat seats[MAX_SEATS];
    int seated;
    bool no_room; /* for a back end, the last time that it tried to open one */

    /* The clock decides how many steps go in a call, which changes no result. */
    int call_steps[SPLITS], most_steps;
    Step *steps;         /* [most_steps, seats] */
    StepResult *results; /* [most_steps, seats] */
    FactorCache *factors;

    Records records; /* for metrics.jsonl */
} Worker;

struct Crew {
    Member *members;
    int member_count;
    Group *groups;
    int group_count;
    Worker *workers;
    int worker_count, threads;
    bool on_gpu;
    pthread_mutex_t lock; /* for what is waiting, and who works on which group */
};

/* Sorts the members into groups, and deals those with work left out among `ranks`, which is NULL
 * if every rank is to train them all. Close the crew even if this fails. */
Status crew_plan(Crew *crew, Member *members, int count, const Ranks *ranks);

/* The plan for the back end that crew_start is to be given. */
Plan crew_first_plan(const Crew *crew, int threads);

/* Takes `first`, whose device, precision and GPU all other back ends will have, and seats as many
 * members as it can. */
Status crew_start(Crew *crew, Backend *first, bool on_gpu, int threads);
void crew_close(Crew *crew);

/* Calls `work` for all workers at once, and gathers their records. */
typedef Status (*RoundWork)(Worker *worker, void *context);
Status crew_round(Crew *crew, RoundWork work, void *context, Records *records);

/* Reads every seated member back, as member_read does. */
Status crew_read(const Crew *crew, bool with_moments);

/* Fills the worker's free seats. If it then has nobody seated, there is nothing for it to do. */
Status worker_seat_members(Worker *worker);
void worker_free_seat(Worker *worker, int seat);

#endif
