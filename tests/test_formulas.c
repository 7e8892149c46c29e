/* Formulas that comparing a back end with the reference cannot check, as both use them. */
#include <limits.h>
#include <math.h>
#include <stdbool.h>

#include "base/integers.h"
#include "model/dropout.h"
#include "tests/unit.h"

enum { ROWS = 20000, UNITS = 1100 };

static bool drops(double rate, uint32_t key, int layer, int row, int unit) {
    return dropout_factor(dropout_of(rate), dropout_row_key(key, layer, row), unit) == 0;
}

/* Within five standard deviations, which chance passes once in two million. */
static void expect_share(int count, double share) {
    assert_true(fabs(count - ROWS * share) < 5 * sqrt(ROWS * share * (1 - share)));
}

static void test_dropout_takes_each_unit_at_its_rate(void **state) {
    (void)state;
    const double rates[] = {0.01, 0.3, 0.9};
    for (int unit = 0; unit < UNITS; unit++) {
        int count = 0;
        for (int row = 0; row < ROWS; row++) count += drops(rates[unit % 3], 1, 0, row, unit);
        expect_share(count, rates[unit % 3]);
    }
}

static void test_dropout_takes_units_independently(void **state) {
    (void)state;
    for (int gap = 1; gap < UNITS; gap++) {
        int two = 0, three = 0;
        for (int row = 0; row < ROWS; row++) {
            const bool both = drops(0.3, 2, 0, row, 0) && drops(0.3, 2, 0, row, gap);
            two += both;
            three += both && drops(0.3, 2, 0, row, 2 * gap);
        }
        expect_share(two, 0.09);
        expect_share(three, 0.027);
    }
}

static void test_dropout_differs_by_step_layer_and_row(void **state) {
    (void)state;
    int steps = 0, layers = 0, rows = 0;
    for (int row = 0; row < ROWS; row++) {
        if (!drops(0.5, 3, 0, row, 7)) continue;
        steps += drops(0.5, 4, 0, row, 7);
        layers += drops(0.5, 3, 1, row, 7);
        rows += drops(0.5, 3, 0, row + 1, 7);
    }
    expect_share(steps, 0.25);
    expect_share(layers, 0.25);
    expect_share(rows, 0.25);
}

/* Rounding shows first on either side of a divisor's last multiple. */
static void test_a_divisor_divides_exactly(void **state) {
    (void)state;
    for (int i = 1; i < 100000; i++) {
        const int value = i < 50000 ? i : max_int(1, (int)(random_bits(5, i) >> (1 + i % 16)));
        const int last = INT_MAX / value * value;
        const int dividends[] = {0, value - 1, value, last - 1, last, INT_MAX};
        for (int j = 0; j < 6; j++)
            assert_int_equal(divide(dividends[j], divisor_of(value)), dividends[j] / value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_dropout_takes_each_unit_at_its_rate),
        cmocka_unit_test(test_dropout_takes_units_independently),
        cmocka_unit_test(test_dropout_differs_by_step_layer_and_row),
        cmocka_unit_test(test_a_divisor_divides_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
