/* Runs that are stopped, killed, starved of disk or given the wrong data. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"
#include "tests/library.h"
#include "tests/shell.h"

#include "tests/gpu.h"

/* With shuffling, dropout, active clipping, a short last batch and a best epoch to keep. */
#define RECIPE " --target level --dropout 0.2 --clip 0.5 --log-every 1 --race no"
#define ON_CPU RECIPE " --device cpu --threads 1 --hidden 33,17 --batch 48 --micro-batch 20"
#define STOPPABLE ON_CPU " --steps 12000 --checkpoint-every 100"
#define QUIET " >/dev/null 2>&1"

static off_t size_of(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? info.st_size : -1;
}

static bool has_ended(pid_t child) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

static void await_file(pid_t child, const char *path, off_t bytes) {
    while (size_of(path) < bytes && !has_ended(child)) usleep(100);
}

static void await_metrics(pid_t child, off_t bytes) {
    await_file(child, "run/metrics.jsonl", bytes);
}

static void assert_same_as_unbroken(void) {
    succeed("cmp whole/model.safetensors run/model.safetensors &&"
            " cmp whole/metrics.jsonl run/metrics.jsonl &&"
            " test \"$(ls -A run)\" = \"$(ls -A whole)\"");
}

/* Starts `flags` as "run" and kills it `kills` times, at start-up or further and further on. */
static void kill_and_resume(const char *flags, uint32_t kills) {
    char first[512];
    snprintf(first, sizeof first, "exec mlpc train t.csv %s --out run" QUIET, flags);
    const off_t length = size_of("whole/metrics.jsonl");
    for (uint32_t k = 0; k < kills; k++) {
        const pid_t child = shell_start(k ? "exec mlpc train --resume run" QUIET : first);
        while (size_of("run/mlpc-start.json") < 0 && size_of("run/checkpoint.safetensors") < 0 &&
               !has_ended(child))
            usleep(100);
        if (k % 5) await_metrics(child, length * k / kills / 2);
        if (k) usleep(random_bits(7, k) % 3000);
        kill(child, SIGKILL);
        assert_int_equal(shell_wait(child), 128 + SIGKILL);
    }
    expect(0, "resuming after step", "mlpc train --resume run");
    assert_same_as_unbroken();
}

static void test_fifty_kills(void **state) {
    (void)state;
    const char *flags = ON_CPU " --steps 9000 --checkpoint-every 11";
    write_table("t.csv", 1000);
    succeed("mlpc train t.csv %s --checkpoint-every 100000 --out whole", flags);
    kill_and_resume(flags, 50);
    expect(0, "already finished", "rm t.csv && mlpc train --resume run");
    succeed("rm run/model.safetensors && mlpc train --resume run");
    assert_same_as_unbroken();
}

static void kill_on_gpu_path(const char *path) {
    static const char *const shapes[] = {"64,64 --batch 256", "256,128 --batch 256",
                                         "64,64 --batch 16384"};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        char flags[256], line[512];
        snprintf(flags, sizeof flags,
                 RECIPE " --bins 0 --device cuda --path %s --hidden %s --steps 6000"
                        " --checkpoint-every 77",
                 path, shapes[i]);
        snprintf(line, sizeof line, "rm -rf run whole; mlpc train t.csv %s --out whole" QUIET,
                 flags);
        const int code = shell_wait(shell_start(line));
        if (code == 2) continue; /* the path declines this shape, or this card */
        assert_int_equal(code, 0);
        kill_and_resume(flags, 5);
        printf("five kills on cuda path %s\n", path);
        return;
    }
    printf("SKIP cuda path %s: it declines every shape here\n", path);
    assert_string_not_equal(path, "general");
}

static const char *const *gpu_paths = cuda_paths;

static void test_five_kills_on_each_gpu_path(void **state) {
    (void)state;
    need_gpu();
    write_table("t.csv", 40000);
    for (const char *const *path = gpu_paths; *path; path++) kill_on_gpu_path(*path);
}

/* Leaves "run" stopped by `number`, part of the way through. */
static void stop_early(const char *line, int number) {
    const pid_t child = shell_start(line);
    await_metrics(child, 5000);
    kill(child, number);
    assert_int_equal(shell_wait(child), 1);
}

static int enter_stopped_run(void **state) {
    if (shell_enter(state)) return -1;
    write_table("t.csv", 1000);
    succeed("mlpc train t.csv" STOPPABLE " --out whole");
    stop_early("exec mlpc train t.csv" STOPPABLE " --out run 2>stop.log", SIGINT);
    return 0;
}

static void test_a_signal_saves_the_very_step(void **state) {
    (void)state;
    const double stopped = number_after(succeed("cat stop.log"), "stopped after step");
    succeed("tail -2 stop.log | grep -qx stopping");
    const char *resumed = succeed("mkdir elsewhere && cd elsewhere &&"
                                  " mlpc train --resume ../run --threads 3 --clip 5e-1");
    assert_true(stopped > 0 && number_after(resumed, "resuming after step") == stopped);
    assert_same_as_unbroken();
}

static void test_a_signal_keeps_the_last_good_checkpoint(void **state) {
    (void)state;
    write_table("t.csv", 1000);
    stop_early("exec mlpc train t.csv" ON_CPU " --lr 30 --weight-decay 0 --warmup 0 --val-split 0"
               " --steps 1000000000 --out run" QUIET,
               SIGINT);
    succeed("grep -qa 'step[^0-9]*0,' run/checkpoint.safetensors");
}

static void test_a_file_cut_short_in_a_run_is_named_as_the_cause(void **state) {
    (void)state;
    /* An IDX file of 8192 x 8192 bytes, which is large enough to be mapped. */
    succeed("printf '\\0\\0\\10\\2\\0\\0\\40\\0\\0\\0\\40\\0' > x; yes | head -c 64M >> x;"
            " (echo y; seq 8192) > y.csv");
    const pid_t child = shell_start(
        "exec mlpc train x --labels y.csv --task regress --hidden none --batch 1 --device cpu"
        " --steps 1000000000 --log-every 1 --plain --lr 0 --out run 2>log");
    await_metrics(child, 1);
    assert_int_equal(truncate("x", 0), 0);
    assert_int_equal(shell_wait(child), 1);
    expect(0, "cut short", "cat log");
}

static void test_a_failed_run_gives_no_model(void **state) {
    (void)state;
    write_table("t.csv", 100);
    mlpc_settings *settings = settings_of("data none.csv lr 1e10 steps 1");
    mlpc_run *run = NULL;
    mlpc_model *model = NULL;
    assert_int_equal(mlpc_run_open(&run, NULL, NULL, settings), MLPC_IO);
    assert_int_equal(mlpc_train(run, NULL, NULL), MLPC_USAGE);
    assert_int_equal(mlpc_run_model(run, &model), MLPC_USAGE);
    assert_int_equal(mlpc_run_score(run, model, &(mlpc_summary){0}, NULL, NULL), MLPC_USAGE);
    assert_false(mlpc_run_progress(run).finished);

    OK(mlpc_set(settings, "data", "t.csv"));
    OK(mlpc_run_open(&run, NULL, NULL, settings));
    assert_int_equal(mlpc_train(run, NULL, NULL), MLPC_DIVERGED);
    assert_int_equal(mlpc_run_model(run, &model), MLPC_DIVERGED);
    assert_null(model);
    mlpc_run_free(run);
    mlpc_settings_free(settings);
}

static void test_refuses_other_data_and_settings(void **state) {
    (void)state;
    succeed("cp -r run before && cp t.csv moved.csv && sed -i '5s/^0/1/' t.csv");
    expect(1, "t.csv has changed", "mlpc train --resume run");
    expect(2, "--lr cannot change", "mlpc train --resume run moved.csv --lr 0.5");
    expect(1, "no run to resume", "mlpc train --resume nowhere");
    expect(2, "own folder", "mlpc train --resume run --out other");
    succeed("diff -r before run && gzip moved.csv &&"
            " mlpc train moved.csv.gz" STOPPABLE " --out run --resume run");
    assert_same_as_unbroken();
}

static void test_standard_input_is_supplied_again(void **state) {
    (void)state;
    succeed("rm -r run");
    stop_early("exec mlpc train -" STOPPABLE " --out run <t.csv" QUIET, SIGTERM);
    expect(1, "supplied again", "mlpc train --resume run");
    succeed("cat t.csv | mlpc train --resume run");
    succeed("cmp whole/metrics.jsonl run/metrics.jsonl");
}

static void test_a_run_killed_while_loading_resumes(void **state) {
    (void)state;
    succeed("rm -r run && mv t.csv held.csv && mkfifo t.csv");
    const pid_t child = shell_start("exec mlpc train t.csv" STOPPABLE " --out run" QUIET);
    while (size_of("run/mlpc-start.json") < 0 && !has_ended(child)) usleep(100);
    /* It waits on the pipe, with the folder locked. */
    expect(1, "another run", "mlpc train held.csv --out run --overwrite");
    expect(1, "another run", "mlpc train --resume run");
    kill(child, SIGKILL);
    assert_int_equal(shell_wait(child), 128 + SIGKILL);
    succeed("mv held.csv t.csv && mlpc train --resume run");
    assert_same_as_unbroken();
}

static void test_a_full_disk_damages_nothing(void **state) {
    (void)state;
    /* In blocks of 512 bytes: too few for a checkpoint, then for all of the metrics. */
    succeed("cp run/checkpoint.safetensors before");
    expect(1, "cannot write run/", "ulimit -f 30; mlpc train --resume run");
    succeed("cmp before run/checkpoint.safetensors");
    expect(1, "cannot write run/metrics.jsonl", "ulimit -f 400; mlpc train --resume run");
    succeed("mlpc train --resume run");
    assert_same_as_unbroken();

    expect(1, "cannot write run/mlpc-new/checkpoint",
           "ulimit -f 8; mlpc train t.csv" STOPPABLE " --out run --overwrite");
    assert_same_as_unbroken();
}

static void test_an_unwritable_folder_is_found_first(void **state) {
    (void)state;
    expect(1, "cannot create file/run", "touch file; mlpc train none.csv --out file/run");
    expect(1, "not a plain file",
           "mkdir -p run/model.safetensors;"
           " mlpc train none.csv --out run --overwrite");
    expect(1, "cannot write in locked", "mkdir -m 555 locked; %s mlpc train none.csv --out locked",
           geteuid() == 0 ? "setpriv --bounding-set -dac_override --inh-caps -dac_override" : "");
}

static void test_a_damaged_checkpoint_is_refused(void **state) {
    (void)state;
    succeed("cp run/checkpoint.safetensors good; cp run/metrics.jsonl metrics");
    expect(1, "checkpoint.safetensors: truncated",
           "truncate -s -1 run/checkpoint.safetensors; mlpc train --resume run");
    expect(1, "checksum",
           "(head -c -4 good; printf mlpc) > run/checkpoint.safetensors;"
           " mlpc train --resume run");
    succeed("cmp metrics run/metrics.jsonl");
}

/* ---- --overwrite ---- */

#define OVERWRITE "mlpc train t.csv" STOPPABLE " --out run --overwrite"

/* "run" holds a finished run, and "before" a copy of it. "whole" is the one that is to replace it.
 */
static int enter_earlier_run(void **state) {
    if (shell_enter(state)) return -1;
    write_table("t.csv", 1000);
    succeed("mlpc train t.csv" STOPPABLE " --out whole &&"
            " mlpc train t.csv --target side --steps 9 --device cpu --out run && cp -r run before");
    return 0;
}

static void break_overwrite(int number) {
    succeed("rm -f run/mlpc-new/metrics.jsonl");
    const pid_t child = shell_start("exec " OVERWRITE " 2>stop.log");
    await_file(child, "run/mlpc-new/metrics.jsonl", 5000);
    kill(child, number);
    assert_int_equal(shell_wait(child), number == SIGKILL ? 128 + SIGKILL : 1);
}

static void assert_earlier_run_is_whole(void) {
    succeed("diff -r -x mlpc-new before run");
    static const char *const readers[] = {
        "predict run t.csv", "eval run/ t.csv", "info run/model.safetensors",
        "export run --c m.c --overwrite",
        "train t.csv --init run --steps 1 --out next --overwrite"};
    for (size_t i = 0; i < sizeof readers / sizeof *readers; i++)
        expect(0, "using the earlier run in run:", "mlpc %s >/dev/null", readers[i]);
}

/* As version 0.1.0 left a stopped --overwrite. */
static void test_a_model_beside_an_unfinished_checkpoint_is_pointed_out(void **state) {
    (void)state;
    assert_null(strstr(succeed("mlpc info run"), "earlier run"));
    break_overwrite(SIGTERM);
    succeed("mv run/mlpc-new/* run && rmdir run/mlpc-new");
    expect(0, "may be an earlier run's", "mlpc predict run t.csv >/dev/null");
    assert_null(strstr(succeed("mlpc train --resume run && mlpc info run"), "earlier run"));
}

static void test_a_resume_refuses_respelled_labels(void **state) {
    (void)state;
    succeed("seq 90 | sed 's/.*[05]$/&.5,042/; t; s/$/.5,7/' > t.csv");
    const pid_t child = shell_start("exec mlpc train t.csv --device cpu --threads 1 --hidden 4"
                                    " --steps 100000000 --log-every 1 --out run" QUIET);
    await_metrics(child, 1);
    kill(child, SIGKILL);
    assert_int_equal(shell_wait(child), 128 + SIGKILL);
    expect(1, "has changed", "sed -i s/,042/,0042/ t.csv; timeout 60 mlpc train --resume run");
}

static void test_a_broken_overwrite_keeps_the_earlier_run_and_resumes(void **state) {
    (void)state;
    expect(1, "Diverged", OVERWRITE " --lr 1e10");
    assert_earlier_run_is_whole();
    break_overwrite(SIGINT);
    expect(0, "this one is in run/mlpc-new\nmlpc: stopped after", "cat stop.log");
    assert_earlier_run_is_whole();
    break_overwrite(SIGKILL);
    assert_earlier_run_is_whole();

    succeed("cp -r run both");
    expect(1, "none.csv", "mlpc train none.csv --out run --overwrite");
    expect(1, "holds a run", "mlpc train t.csv --out run");
    expect(2, "--init run/mlpc-new/checkpoint.safetensors", "mlpc train --resume run --lr 1");
    succeed("diff -r -x '*.mlpc-tmp-*' both run");
    expect(0, "this one is in run/mlpc-new", "mlpc train --resume run --gpus 2 --device cpu");
    assert_same_as_unbroken();
    succeed("grep -q rmse run/report.html && ! mlpc info run 2>&1 | grep earlier");
    /* As a kill would leave a run that had yet to store its settings. */
    expect(0, "already finished", "rm both/mlpc-new/*.safetensors && mlpc train --resume both");
    succeed("diff -r before both");
}

static void test_an_overwrite_killed_while_loading_resumes(void **state) {
    (void)state;
    succeed("mv t.csv held.csv && mkfifo t.csv");
    const pid_t child = shell_start("exec " OVERWRITE QUIET);
    await_file(child, "run/mlpc-new/mlpc-start.json", 0);
    expect(1, "another run", "mlpc train --resume run");
    kill(child, SIGKILL);
    assert_int_equal(shell_wait(child), 128 + SIGKILL);
    succeed("mv held.csv t.csv");
    assert_earlier_run_is_whole();
    succeed("mlpc train --resume run");
    assert_same_as_unbroken();
}

/* Each of these is what a kill could leave between two of the last renames. */
static void test_a_half_moved_run_is_finished(void **state) {
    (void)state;
    static const char *const moves[] = {"", "checkpoint.safetensors",
                                        "checkpoint.safetensors metrics.jsonl",
                                        "checkpoint.safetensors metrics.jsonl model.safetensors"};
    for (size_t i = 0; i < sizeof moves / sizeof *moves; i++) {
        succeed(
            "rm -r run && cp -r before run && cp -r whole run/mlpc-new && cd run &&"
            " rm mlpc-new/report.html && for f in %s; do rm -f report.html; mv mlpc-new/$f .; done",
            moves[i]);
        succeed("mlpc train --resume run && test ! -e run/report.html && cp whole/report.html run");
        assert_same_as_unbroken();
    }
}

static void test_replaced_files_keep_their_modes(void **state) {
    (void)state;
    succeed("cd run && chmod 600 model.* && chmod 640 checkpoint.* && chmod 660 metrics.* && chmod "
            "604 report.*");
    break_overwrite(SIGTERM);
    expect(0, "700", "stat -c %%a run/mlpc-new");
    expect(0, "640\n660\n600\n604\n", "mlpc train --resume run && stat -c %%a run/*");
    expect(0, "600\n",
           "mlpc export run --c m.c && chmod 600 m.c && mlpc export run --c m.c --overwrite && "
           "stat -c %%a m.c");
}

static void test_no_report_outlives_its_run(void **state) {
    (void)state;
    mlpc_model_free(trained(NULL, "data t.csv steps 2 out run overwrite yes", NULL, NULL));
    succeed("test ! -e run/report.html && rm -r run");
    /* As version 0.1.0 left a stopped --overwrite. */
    stop_early("exec " OVERWRITE QUIET, SIGINT);
    succeed("cp before/model.safetensors before/report.html run");
    expect(1, "cannot write", "ulimit -f 30; mlpc train --resume run");
    succeed("test ! -e run/report.html && mlpc train --resume run");
    assert_same_as_unbroken();
}

#define overwrite_test(test) cmocka_unit_test_setup_teardown(test, enter_earlier_run, shell_leave)
#define stopped_test(test) cmocka_unit_test_setup_teardown(test, enter_stopped_run, shell_leave)

/* Given the names of GPU paths, this runs only their kills. */
int main(int argc, const char **argv) {
    if (argc > 1) {
        gpu_paths = argv + 1;
        cmocka_set_test_filter("*_gpu_path");
    }
    const struct CMUnitTest tests[] = {
        shell_test(test_fifty_kills),
        shell_test(test_five_kills_on_each_gpu_path),
        stopped_test(test_a_signal_saves_the_very_step),
        shell_test(test_a_signal_keeps_the_last_good_checkpoint),
        shell_test(test_a_file_cut_short_in_a_run_is_named_as_the_cause),
        shell_test(test_a_failed_run_gives_no_model),
        stopped_test(test_refuses_other_data_and_settings),
        stopped_test(test_standard_input_is_supplied_again),
        stopped_test(test_a_run_killed_while_loading_resumes),
        stopped_test(test_a_full_disk_damages_nothing),
        shell_test(test_an_unwritable_folder_is_found_first),
        stopped_test(test_a_damaged_checkpoint_is_refused),
        overwrite_test(test_a_broken_overwrite_keeps_the_earlier_run_and_resumes),
        overwrite_test(test_an_overwrite_killed_while_loading_resumes),
        overwrite_test(test_a_model_beside_an_unfinished_checkpoint_is_pointed_out),
        shell_test(test_a_resume_refuses_respelled_labels),
        overwrite_test(test_a_half_moved_run_is_finished),
        overwrite_test(test_replaced_files_keep_their_modes),
        overwrite_test(test_no_report_outlives_its_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
