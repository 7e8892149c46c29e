/* The command's scores, importance, copied columns and report. */
#include <math.h>
#include <string.h>

#include "tests/shell.h"

#define BRIEF " --hidden 8 --epochs 3 --batch 32 --lr 0.01 --device cpu --out run"
#define SIDE "mlpc train t.csv --target side --ignore level" BRIEF
#define LEVEL "mlpc train t.csv --target level --ignore side" BRIEF

static int start(void **state) {
    const int failed = shell_enter(state);
    if (!failed) write_table("t.csv", 300);
    return failed;
}

static void test_summary_and_eval_agree_with_a_recount(void **state) {
    (void)state;
    static const char *const KEYS[][3] = {
        {"log loss", "\"log_loss\":", "L="}, {"AUC", "\"auc\":", "A="}, {"F1", "\"f1\":", "F="}};
    const char *said = expect(
        0, "(of right)",
        SIDE
        " --val t.csv 2>log && mlpc eval run t.csv --json && mlpc predict run t.csv --with side"
        " | awk -F, 'NR > 1 { y[NR] = $1 == \"right\"; p[NR] = $4; n += y[NR];"
        " L -= log(y[NR] ? $4 : $3); said += $2 == \"right\"; hit += y[NR] && $1 == $2 } END {"
        " for (i in p) for (k in p) if (y[i] && !y[k]) A += (p[i] > p[k]) + (p[i] == p[k]) / 2;"
        " print \"L=\" L / 300, \"A=\" A / n / (300 - n), \"F=\" 2 * hit / (n + said) }'");
    for (size_t i = 0; i < sizeof KEYS / sizeof *KEYS; i++) {
        const double recounted = number_after(said, KEYS[i][2]);
        assert_true(fabs(number_after(said, KEYS[i][0]) - recounted) < 1e-4);
        assert_true(fabs(number_after(said, KEYS[i][1]) - recounted) < 1e-5);
    }
    succeed("for panel in 'kept epoch' Calibration ROC 'Confusion matrix'; do"
            " grep -q \">$panel\" run/report.html || exit; done");
}

static void test_each_target_gets_a_line(void **state) {
    (void)state;
    succeed("sed -i '1s/^a,/<a\\\\\\x1b>,/' t.csv");
    expect(0, "  <a\\\\x1b>\n", "mlpc train t.csv --target level,1 --ignore side" BRIEF " 2>log");
    const char *said = expect(0, "\"name\": \"<a\\\\\\u001B>\"",
                              "mlpc eval run t.csv | awk '$4 == \"level\" { print \"line\", $3 }';"
                              " mlpc eval run t.csv --json; mlpc predict run t.csv --with level |"
                              " awk -F, 'NR == 1 { at = $2 == \"level\" ? 2 : 3 } NR > 1 {"
                              " sum += sqrt(($1 - $at) ^ 2) } END { print \"mean\", sum / 300 }'");
    const double mae = number_after(said, "mean");
    assert_true(fabs(number_after(said, "line") / mae - 1) < 1e-4);
    assert_true(fabs(number_after(strstr(said, "\"level\""), "\"mae\":") / mae - 1) < 1e-4);
    succeed("grep -q 'Residuals of &#60;a' run/report.html && ! grep -q '<a' run/report.html");
}

/* The file is read in two pieces, and the folds scale their inputs differently. */
static void test_importance_of_a_stream(void **state) {
    (void)state;
    write_table("big.csv", 270000);
    succeed(LEVEL " --hidden none --epochs 100 --lr 0.03 --weight-decay 0 --folds 2");
    const char *said = expect(0, "\"importance_rows\": 20000, \"importance\": [{\"column\": \"a\"",
                              "mlpc eval run big.csv --importance --json --threads 3 | tee out");
    /* The root of twice each term's variance. */
    assert_true(fabs(number_after(strstr(said, "\"a\""), "rmse\":") / 8.165 - 1) < 0.05);
    assert_true(fabs(number_after(strstr(said, "\"colour\""), "rmse\":") / 5.774 - 1) < 0.05);
    assert_true(fabs(number_after(strstr(said, "\"b\""), "rmse\":") / 4.082 - 1) < 0.05);
    succeed("cat big.csv | mlpc eval run - --importance --json --threads 1 | cmp - out");
    expect(0, "column a colour b",
           "mlpc eval run t.csv --importance | tail -n 4 | awk '{ print $3 }' | xargs");
    expect(0, " 0            0  b\n", "head -n 2 t.csv | mlpc eval run - --importance");
}

static void test_copies_columns_as_they_are_spelled(void **state) {
    (void)state;
    succeed(LEVEL " && printf '%%s\\n' id,a,b,colour,level 007,0.50,NA,red,1 1e3,.5,+2,red,"
                  " 123456789012345678901234,0,0,red,3 '=1+1,0,0,red,\"x,\"\"y\"' >new.csv");
    expect(0,
           "id,a,b,given_level\n007,0.50,NA,1\n1e3,.5,+2,\n123456789012345678901234,0,0,3\n"
           "'=1+1,0,0,\"x,\"\"y\"\n",
           "mlpc predict run new.csv --with id,a,3,level | sed 's/,[^,]*$//'");
    expect(2, "no column 'color': did you mean colour?", "mlpc predict run new.csv --with color");
    expect(2, "no column '6'; it has 5", "mlpc predict run new.csv --with 6");
    expect(2, "names no column", "mlpc predict run new.csv --with ,");
    expect(2, "--npy", "mlpc predict run new.csv --with id --npy p.npy");

    write_table("big.csv", 270000);
    succeed("mlpc predict run big.csv >p && cut -d, -f2,3 big.csv | paste -d, - p >wanted &&"
            " mlpc predict run big.csv --with b,colour --threads 3 | cmp - wanted");
}

#define table_test(test) cmocka_unit_test_setup_teardown(test, start, shell_leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        table_test(test_summary_and_eval_agree_with_a_recount),
        table_test(test_each_target_gets_a_line),
        table_test(test_importance_of_a_stream),
        table_test(test_copies_columns_as_they_are_spelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
