/* Files that are padded, foreign, full of control characters, or changed while they are in use. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/sample_checks.h"
#include "tests/shell.h"

#include "base/printable.h"
#include "mlpc.h"

#define QUICKLY " --steps 2 --hidden 4 --device cpu --overwrite"

TEST(gzip_is_read_past_padding_or_refused) {
    succeed("printf 'x,y\\n1,1.5\\n2,2.5\\n' | gzip > a; printf '3,3.5\\n4,4.5' | gzip > b;"
            " gzip < /dev/null > empty; cat a b | gzip -d > whole.csv;"
            " mlpc train whole.csv --out run" QUICKLY " && mlpc predict run whole.csv > expected");
    /* The second member starts at each byte around the end of a 64 KiB block. */
    succeed("for n in 0 1 512 200000 $(seq 65490 65510); do"
            " (cat a; head -c $n /dev/zero; cat empty b; head -c $n /dev/zero) > padded;"
            " mlpc predict run - < padded | cmp - expected || exit; done");
    expect(1, "not gzip follows", "(cat a; echo 3,3.5) > c; mlpc predict run c");
    expect(1, "not gzip follows", "(cat a; printf '\\0\\0x') > c; mlpc predict run c");
    expect(1, "truncated", "(cat a; head -c 1 b) > c; mlpc predict run c");
    expect(1, "truncated", "(cat a; head -c -1 b) > c; mlpc predict run c");
    expect(1, "damaged", "(head -c -8 a; printf 12345678; cat b) > c; mlpc predict run c");
}

TEST(a_foreign_format_is_told_which_we_read) {
    static const char *const CASES[][2] = {
        {"printf 'PAR1\\025\\004\\025\\340'", "Parquet"},
        {"printf 'BZh91AY&SY\\302\\001'", "bzip2"},
        {"printf '\\3757zXZ\\0\\0\\004'", "xz"},
        {"printf '\\050\\265\\057\\375\\044'", "zstd"},
        {"printf 'PK\\003\\004\\024\\0'", ".xlsx"},
        {"tar cz t.csv", "tar archive"},
        {"gzip < t.csv | gzip", "gzipped twice"},
        {"printf '\\177ELF\\002\\001\\0\\0'", "binary file"},
    };
    succeed("printf 'PAR1,y\\n1,1.5\\n2,2.5\\n' > t.csv; mlpc train t.csv --out run" QUICKLY);
    for (size_t i = 0; i < COUNT(CASES); i++) {
        const char *said = expect(1, CASES[i][1], "%s > f; mlpc predict run f", CASES[i][0]);
        assert_mentions(said, "CSV, TSV, LIBSVM, NPY and IDX");
        assert_null(strstr(said, "--encoding"));
    }
    expect(1, "--encoding", "iconv -t utf-16 t.csv > f; mlpc predict run f");
}

TEST(controls_and_broken_utf8_are_spelled_out) {
    char line[80];
    printable_line(line, sizeof line,
                   "\033[1m\302\233\233\177\n\303\251\342\200\233\360\237\230\200");
    assert_string_equal(line,
                        "\\x1b[1m\\xc2\\x9b\\x9b\\x7f\\x0a\303\251\342\200\233\360\237\230\200");
    printable_line(line, sizeof line, "\300\233\340\200\233\355\240\200\342\200");
    assert_string_equal(line, "\\xc0\\x9b\\xe0\\x80\\x9b\\xed\\xa0\\x80\\xe2\\x80");
    printable_line(line, 8, "a\033\033");
    assert_string_equal(line, "a\\x1b");
    char *copy = printable_copy("a\tb\r\nc\rd\n\a");
    assert_string_equal(copy, "a\tb\r\nc\\x0dd\n\\x07");
    free(copy);
}

TEST(no_command_passes_on_an_escape) {
    static const struct {
        int code;
        const char *command;
    } CASES[] = {
        {0, "train t$e --out r$e" QUICKLY},
        {0, "train --resume r$e"},
        {0, "info r$e"},
        {0, "predict r$e t$e"},
        {1, "predict r$e bad"},
        {1, "eval r$e unknown"},
        {1, "info missing$e"},
        {2, "train t$e --out other --target z"},
        {2, "train --$e"},
        {2, "$e"},
    };
    const char *escape = "e=$(printf '\\033[2J\\302\\2332J')";
    succeed("%s; (echo x$e,y$e; seq 40 | sed \"s/.*[05]$/&.5,a$e/; t; s/$/.5,b/\") > t$e;"
            " printf \"x$e\\n1$e\\n\" > bad; printf \"x$e,y$e\\n1,c$e\\n\" > unknown",
            escape);
    for (size_t i = 0; i < COUNT(CASES); i++) {
        const char *said =
            expect(CASES[i].code, "\\x1b[2J\\xc2\\x9b2J", "%s; mlpc %s", escape, CASES[i].command);
        assert_null(strpbrk(said, "\033\233"));
    }
}

TEST(formulas_are_guarded_and_numbers_are_not) {
    static const char *const CELLS[] = {
        "'+1+A1", "'-A1*2", "'-A1", "'@A1", "'=1", "'-1+2", "'-1e",   "'+SUM(1)",
        "-1",     "-2.5",   "-",    "++",   "+/-", "a-b",   "-1e-07", "=",
    };
    FILE *file = fopen("t.csv", "w");
    assert_non_null(file);
    fputs("x,y\n", file);
    for (size_t i = 0; i < 4 * COUNT(CELLS); i++) {
        const char *cell = CELLS[i % COUNT(CELLS)];
        fprintf(file, "c%zu,%s\n", i % COUNT(CELLS), cell + (*cell == '\''));
    }
    fclose(file);
    const char *printed = succeed("mlpc train t.csv --task classify --val-split 0 --hidden none"
                                  " --lr 0.1 --steps 200 --device cpu --out run > log 2>&1 &&"
                                  " mlpc predict run t.csv | cut -d, -f1");
    printed += strlen("y\n");
    for (size_t i = 0; i < COUNT(CELLS); i++, printed += strcspn(printed, "\n") + 1) {
        assert_int_equal(strcspn(printed, "\n"), strlen(CELLS[i]));
        assert_memory_equal(printed, CELLS[i], strlen(CELLS[i]));
    }
}

TEST(a_label_keeps_its_line_ends_and_tabs) {
    succeed("for i in $(seq 20); do printf '1.5,\"a\\nb\"\\n2.5,\"c\\td\\r\\ne\"\\n'; done > t.csv;"
            " mlpc train t.csv --header no --out run" QUICKLY);
    expect(0, "\"p_a\nb\",\"p_c\td\r\ne\"\n", "mlpc predict run t.csv");
}

TEST(info_lists_every_column_and_class) {
    succeed("(seq -s, -f c%%g 81; for i in $(seq 48); do seq -s, $i.5 $((i + 80)) |"
            " sed s/$/,k$((i %% 12))/; done) > t.csv; mlpc train t.csv --bins 2 --out run" QUICKLY);
    expect(0, "80\n", "mlpc info run | grep -c '^  c[0-9]* *number'");
    expect(0, "k7, k8, k9\n", "mlpc info run");
}

/* ---- A mapped array that changes ---- */

enum { ROWS = 300000, COLUMNS = 16, HEADER = 128, CELL_BYTES = ROWS * COLUMNS * 4 };

/* The last column is the class. */
static void write_array(void) {
    static float cells[ROWS][COLUMNS];
    for (int i = 0; i < ROWS; i++) cells[i][0] = cells[i][COLUMNS - 1] = (float)(i % 2);
    Text header = {0};
    add_npy_header(&header, "{'descr': '<f4', 'fortran_order': False, 'shape': (300000, 16), }");
    FILE *file = fopen("x.npy", "w");
    assert_non_null(file);
    fwrite(header.chars, 1, header.length, file);
    fwrite(cells, 1, sizeof cells, file);
    assert_int_equal(fclose(file), 0);
    text_free(&header);
    const struct timespec long_ago[2] = {{1, 0}, {1, 0}};
    assert_int_equal(utimensat(AT_FDCWD, "x.npy", long_ago, 0), 0);
}

/* Leaves the file's size and time as they were, as a write through numpy.memmap may. */
static void overwrite_cells(int byte) {
    const int file = open("x.npy", O_RDWR);
    struct stat before;
    assert_int_equal(fstat(file, &before), 0);
    char *bytes = mmap(NULL, HEADER + CELL_BYTES, PROT_WRITE, MAP_SHARED, file, 0);
    assert_true(bytes != MAP_FAILED);
    memset(bytes + HEADER, byte, CELL_BYTES);
    munmap(bytes, HEADER + CELL_BYTES);
    assert_int_equal(futimens(file, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    close(file);
}

static void cut_short(void) { assert_int_equal(truncate("x.npy", 0), 0); }
static void fill_with_nans(void) { overwrite_cells(0xff); }
static void fill_with_unknown_labels(void) { overwrite_cells(0x42); }
static void change_one_byte(void) { succeed("printf x | dd of=x.npy bs=1 seek=9000 conv=notrunc"); }
static void rename_another_over_it(void) { succeed("echo > other; mv other x.npy"); }

static mlpc_status change_once(const mlpc_predictions *batch, void *context) {
    void (**change)(void) = context;
    (void)batch;
    if (*change) (*change)();
    *change = NULL;
    return MLPC_OK;
}

static void assert_outcome(mlpc_status status, bool harmless) {
    if (harmless)
        assert_ok((Status)status);
    else
        assert_refused((Status)status, "x.npy changed while it was in use");
}

static void try_change(void (*change)(void), bool harmless) {
    mlpc_settings *settings = NULL;
    assert_ok((Status)mlpc_settings_new(&settings));
    static const char *const SET[][2] = {
        {"data", "x.npy"}, {"steps", "3"}, {"hidden", "4"}, {"device", "cpu"}};
    for (size_t i = 0; i < COUNT(SET); i++) mlpc_set(settings, SET[i][0], SET[i][1]);
    write_array();
    mlpc_data *data = NULL;
    mlpc_run *run = NULL, *later = NULL;
    mlpc_model *model = NULL;
    mlpc_score score;
    assert_ok((Status)mlpc_data_load(&data, "x.npy", NULL, settings));
    assert_ok((Status)mlpc_run_open(&run, data, NULL, settings));
    assert_ok((Status)mlpc_run_model(run, &model));
    change();
    assert_outcome(mlpc_train(run, NULL, NULL), harmless);
    assert_outcome(mlpc_evaluate(model, data, settings, &score), harmless);
    assert_outcome(mlpc_run_open(&later, data, NULL, settings), harmless);
    mlpc_run_free(later);
    mlpc_run_free(run);
    mlpc_data_free(data);

    write_array();
    assert_outcome(mlpc_predict_data(model, NULL, settings, change_once, (void *)&change),
                   harmless);
    mlpc_model_free(model);
    mlpc_settings_free(settings);
}

static void exit_with_seven(int number) { (void)number, _exit(7); }

/* It forks before the library has mapped anything or started a thread. */
TEST(a_programs_own_bus_error_is_left_to_it) {
    write_array();
    for (int handled = 0; handled < 2; handled++) {
        const pid_t child = fork();
        if (child == 0) {
            signal(SIGBUS, handled ? exit_with_seven : SIG_DFL);
            Dataset *dataset = NULL;
            if (dataset_load(&dataset, &(Source){"x.npy", .threads = 1}, NULL)) _exit(1);
            const volatile char *own = mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("", 0), 0);
            _exit(*own);
        }
        assert_int_equal(shell_wait(child), handled ? 7 : 128 + SIGBUS);
    }
}

/* cmocka resets SIGBUS after each test, so no other test here may map an array in this process. */
TEST(a_mapped_array_that_changes_fails_the_call) {
    try_change(cut_short, false);
    try_change(fill_with_nans, false);
    try_change(fill_with_unknown_labels, false);
    try_change(change_one_byte, false);
    try_change(rename_another_over_it, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(gzip_is_read_past_padding_or_refused),
        shell_test(a_foreign_format_is_told_which_we_read),
        cmocka_unit_test(controls_and_broken_utf8_are_spelled_out),
        shell_test(no_command_passes_on_an_escape),
        shell_test(formulas_are_guarded_and_numbers_are_not),
        shell_test(a_label_keeps_its_line_ends_and_tabs),
        shell_test(info_lists_every_column_and_class),
        shell_test(a_programs_own_bus_error_is_left_to_it),
        shell_test(a_mapped_array_that_changes_fails_the_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
