/* What a cell's text means: labels and codes, markers such as NA, dates, times and decimal marks.
 */
#include "tests/sample_checks.h"

#include <time.h>

#include "base/digits.h"
#include "base/random.h"
#include "data/read/calendar.h"
#include "data/read/dates.h"

enum { BEYOND_PREVIEW = 20000 }; /* rows */

static void assert_categories(const Column *column, const char *expected) {
    Text names = {0};
    for (int i = 0; i < column->code.categories; i++)
        text_add(&names, "%s%s", i ? "|" : "", column->categories[i]);
    assert_string_equal(names.chars, expected);
    text_free(&names);
}

/* As the first release wrote it, with categories, and dates that reach the net as they are. */
static Encoding *version_1_model(void) {
    json_t *json = json_loads(
        "{\"task\":\"regress\",\"columns\":3,\"header\":true,\"decimal\":\".\",\"features\":["
        "{\"name\":\"c\",\"position\":0,\"type\":\"category\",\"categories\":[\"\",\"042\",\"1.1\"]"
        "},"
        "{\"name\":\"d\",\"position\":1,\"type\":\"date\",\"scale\":1.0,\"order\":\"mdy\"}],"
        "\"targets\":[{\"name\":\"y\",\"position\":2,\"type\":\"number\",\"scale\":1.0}]}",
        0, NULL);
    Encoding *encoding = NULL;
    assert_ok(encoding_from_json(&encoding, json));
    json_decref(json);
    return encoding;
}

TEST(labels_come_back_as_spelled) {
    static const char *const CASES[][2] = {
        {"250.0\n250.00\nV10\nV10\n", "250.0|250.00|V10"},
        {"042\n0042\n42\n7\n", "7|0042|042|42"},
        {"1.1\n1.10\n1.2\n.5\n", ".5|1.1|1.10|1.2"},
        {"3333331\n0.405\nV10\nV10\n", "0.405|3333331|V10"},
        {"5-\n-5\n5+\n5+\n", "-5|5+|5-"},
        {"12E3\n12000\n+1\n1.\n", "+1|1.|12000|12E3"},
        {"00000000000000000001\n01234567890123456789\n01234567890123456788\n1\n",
         "00000000000000000001|1|01234567890123456788|01234567890123456789"},
        {"0.0\n1.0\n-0.0\n1.0\n", "0.0|1.0"},
        {"9\n9.0\n10.0\n9.00\n", "9|10.0"},
        {"1.000000000000000000e+00\n2.500000000000000000e+00\n1\n1\n", "1|2.5"},
        {"\"EU\"\n\"NA\"\nNA\n\"\"\n", "EU|NA"},
        {"\"1\"\n\"NA\"\n\"2\"\n\"\"\n", "1|2"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        Text text = {0};
        text_add(&text, "x\ty\n");
        for (const char *at = CASES[i][0]; *at; at = strchr(at, '\n') + 1)
            text_add(&text, "%zu\t%.*s\n", text.length, (int)strcspn(at, "\n"), at);
        Sample sample = {.options.task = TASK_CLASSIFY};
        assert_ok(sample_text(&sample, text.chars));
        assert_categories(sample.training.encoding->target, CASES[i][1]);
        sample_free(&sample);
        text_free(&text);
    }
}

TEST(a_code_finds_its_own_category) {
    Sample sample = {.options.categories = "c"};
    assert_ok(sample_text(&sample, "c;y\n042;0\n0042;1\n1,10;0\n3;1\n4,0;1\n"));
    assert_categories(sample.training.encoding->feature, "1,10|3|4,0|0042|042");
    assert_encodes_as(&sample, "c\n0042\n042\n1.10\n3.0\n4\n",
                      "0 0 0 1 0\n0 0 0 0 1\n1 0 0 0 0\n0 1 0 0 0\n0 0 1 0 0\n");
    assert_encodes_as(&sample, "c\n42\n1.1\n03\n", "0 0 0 0 0\n0 0 0 0 0\n0 0 0 0 0\n");
    sample_free(&sample);

    sample.options.categories = NULL;
    assert_ok(sample_text(&sample, "c,n,y\n042,042,0\n0042,007,1\n7,1234,1\n"));
    assert_categories(sample.training.encoding->feature, "7|0042|042");
    assert_int_equal(sample.training.encoding->feature[1].type, COLUMN_NUMBER);
    sample_free(&sample);

    /* As mlpc_category and exported C look for them. */
    static const char *const NAMES[] = {"250", "250.0", "250.00", "3", "4.0", "1.10"};
    static const char *const TEXTS[] = {"250", "250.0", "250.00", "3.00", "4", "1.10"};
    for (int i = 0; i < 6; i++) assert_int_equal(code_find(NAMES, 6, TEXTS[i]), i);
    assert_int_equal(code_find(NAMES, 6, "1.1"), -1);
    assert_int_equal(code_find(NAMES, 6, "3.01"), -1);
}

TEST(numbers_that_differ_only_in_spelling_are_labels) {
    static const struct {
        const char *cells[5];
        int labels; /* 0 for a column of numbers */
    } CASES[] = {
        {{"1.1", "1.10", "1.2", "1.2", "1.1"}, 3},
        {{"250.0", "250.00", "250.0", "250.00", "250.0"}, 2},
        {{"7", "07", "8", "10", "8"}, 4},
        {{"42", "042", "7", "7", "42"}, 3},
        {{"12345678901234567891", "12345678901234567892", "5", "5", "5"}, 3},
        {{"012345678901234567891", "012345678901234567892", "5", "5", "5"}, 3},
        {{"0.5", "0.50", "1.5", "1.50", "0.25"}, 0},
        {{"1", "1.0", "2", "2.5", "3"}, 0},
        {{"1.10", "1.2", "1.3", "1.25", "1.3"}, 0},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        Text text = {0};
        text_add(&text, "x,y\n");
        for (int row = 0; row < 5000; row++) /* sorted, and more rows than are sampled */
            text_add(&text, "%s,%s\n", CASES[i].cells[row / 1000], CASES[i].cells[row / 1000]);
        Sample sample = {0};
        assert_ok(sample_text(&sample, text.chars));
        const Encoding *encoding = sample.training.encoding;
        assert_int_equal(encoding->feature->code.categories, CASES[i].labels);
        assert_int_equal(encoding->target->code.categories, CASES[i].labels);
        assert_int_equal(strstr(sample.notes.chars, "as codes") != NULL, CASES[i].labels > 0);
        sample_free(&sample);
        text_free(&text);
    }
}

TEST(a_quoted_or_listed_marker_is_a_word) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "\"c\",\"y\"\n\"EU\",0\n\"NA\",1\nNA,1\n"));
    assert_encodes_as(&sample, "c\nNA\n\"NA\"\n", "1 0 0\n0 0 1\n");
    sample_free(&sample);

    assert_ok(sample_text(&sample, "\"x\",\"y\"\n\"1\",\"0\"\n\"NA\",\"1\"\n\"\",\"1\"\n"));
    assert_encodes_as(&sample, "x\n\"NA\"\n1\n", "0 1\n0 0\n");
    sample_free(&sample);

    assert_ok(sample_text(&sample, "c,y\nNa,0\nNA,1\n"));
    assert_encodes_as(&sample, "c\nNA\n\"NA\"\n", "1 0\n1 0\n");
    sample_free(&sample);

    sample.source.dialect.not_missing = "NA";
    assert_ok(sample_text(&sample, "c,y\nEU,0\nNA,1\n,1\n?,0\n"));
    assert_encodes_as(&sample, "c\nNA\n?\n", "0 0 1\n1 0 0\n");
    sample_free(&sample);
}

TEST(a_version_1_model_reads_as_it_did) {
    Sample sample = {.training.encoding = version_1_model()};
    assert_encodes_as(&sample, "c,d\n0042,02.01.1970\n1.10,1/3/70\n\"NA\",1/1/68\n",
                      "0 1 0 1\n0 0 1 2\n1 0 0 35794\n");
    Sample resumed = {.kept = sample.training.encoding, .source.dialect.dates = DATES_MONTH_FIRST};
    assert_ok(sample_text(&resumed, "c\td\ty\n1,234\t13.01.1970\t1\n"));
    sample_free(&resumed);
    sample_free(&sample);
}

TEST(dates_count_days) {
    static const struct {
        const char *text;
        DateOrder order;
        double days;
    } CASES[] = {
        {"2024-01-31", DATES_AUTO, 19753},
        {"31.01.2024", DATES_AUTO, 19753},
        {"31.01.24", DATES_AUTO, 19753},
        {"02.01.2024", DATES_MONTH_FIRST, 19754},
        {"2024-02", DATES_AUTO, 19754},
        {"31/01/2024, 18:00", DATES_DAY_FIRST, 19753.75},
        {"31 Jan 2024", DATES_AUTO, 19753},
        {"January 31, 2024", DATES_AUTO, 19753},
        {"01/02/2024", DATES_DAY_FIRST, 19754},
        {"1/2/24 6:00 PM", DATES_MONTH_FIRST, 19724.75},
        {"2024-01-31T12:00:00.0+06:00", DATES_AUTO, 19753.25},
        {"20240131T060000Z", DATES_AUTO, 19753.25},
    };
    Date date;
    for (size_t i = 0; i < COUNT(CASES); i++) {
        assert_true(parse_date_in_order(CASES[i].text, CASES[i].order, &date));
        assert_true(date.days == CASES[i].days);
    }
    assert_false(spells_date("1.2.3"));
    assert_false(spells_date("2023-02-30"));
    assert_false(parse_date_in_order("01/02/2024", DATES_AUTO, &date));
}

TEST(every_day_is_where_libc_has_it) {
    for (int days = days_before(0, 1); days < days_before(LAST_YEAR, 13); days++) {
        /* A different time on each day. */
        const time_t seconds = (time_t)days * SECONDS_A_DAY + abs(days) % SECONDS_A_DAY;
        struct tm parts;
        assert_non_null(gmtime_r(&seconds, &parts));
        const CalendarDay day = calendar_day(days);
        assert_true(day.year == parts.tm_year + 1900 && day.month == parts.tm_mon + 1 &&
                    day.day == parts.tm_mday);
        if (day.year < 1000 || days % 11) continue;
        char text[32];
        Date date;
        assert_true(
            strftime(text, sizeof text, days % 2 ? "%F %T" : "%-d/%m/%Y %-H:%M:%S", &parts));
        assert_true(parse_date_in_order(text, DATES_DAY_FIRST, &date));
        assert_true(date.days == (double)seconds / SECONDS_A_DAY);
    }
    assert_true(spells_date("2000-02-29") && spells_date("2024-12-31 23:59:60"));
    assert_false(spells_date("1900-02-29") || spells_date("2024-11-31") ||
                 spells_date("2024-13-01") || spells_date("2024-01-01 24:00:00"));
}

static void assert_printed_as_by_printf(double value, int digits) {
    char got[40] = "", expected[40];
    FILE *out = fmemopen(got, sizeof got, "w");
    print_digits(out, value, digits);
    assert_int_equal(fclose(out), 0);
    snprintf(expected, sizeof expected, "%.*g", digits, value);
    assert_string_equal(got, expected);
}

TEST(numbers_are_printed_as_by_printf) {
    const double EDGES[] = {0, -0.0, NAN, INFINITY, 5e-324, DBL_MAX, 0.125, 2.5, 100, 12345678.5};
    for (int digits = 1; digits <= 17; digits++) {
        for (size_t i = 0; i < COUNT(EDGES); i++) assert_printed_as_by_printf(EDGES[i], digits);
        for (int exponent = -102; exponent <= 102; exponent++) {
            const double power = exp10(exponent), last = exp10(exponent - digits);
            for (int i = -8; i <= 8; i++) assert_printed_as_by_printf(power + i * last / 4, digits);
            assert_printed_as_by_printf(power - 0.499 * last, digits);
            for (uint32_t i = 0; i < 30; i++) {
                const double share = random_bits((uint32_t)(exponent * 17 + digits), i) * 0x1p-32;
                assert_printed_as_by_printf((share - 0.5) * power, digits);
                /* Within a rounding of halfway between two texts. */
                assert_printed_as_by_printf((floor(share * exp10(digits)) + 0.5) * last, digits);
            }
        }
    }
}

static void assert_encode_alike(const Sample *sample, const char *text, const char *other) {
    Text rows = encoded(sample, text);
    assert_encodes_as(sample, other, rows.chars);
    text_free(&rows);
}

TEST(a_columns_dates_settle_order_and_century) {
    static const struct {
        const char *training, *written, *meant;
        DateOrder order;
    } CASES[] = {
        {"01.02.2021,0\n03.04.2021,1\n", "02.03.2021", "2021-02-03", DATES_MONTH_FIRST},
        {"01.02.2021,0\n03.14.2021,1\n", "02.03.2021", "2021-02-03", DATES_AUTO},
        {"01/02/2021,0\n03/14/2021,1\n", "02.03.2021", "2021-03-02", DATES_AUTO},
        {"6/15/40,0\n6/15/70,1\n6/15/99,1\n", "6/15/50", "1950-06-15", DATES_AUTO},
        {"6/15/25,0\n6/15/55,1\n", "6/15/50", "1950-06-15", DATES_AUTO},
        {"6/15/95,0\n6/15/24,1\n", "6/15/30", "2030-06-15", DATES_AUTO},
        {"1850-01-01,0\n1890-01-01,1\n", "6/15/60", "1860-06-15", DATES_AUTO},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        char texts[3][64];
        (void)snprintf(texts[0], sizeof *texts, "d,y\n%s", CASES[i].training);
        (void)snprintf(texts[1], sizeof *texts, "d\n%s\n", CASES[i].written);
        (void)snprintf(texts[2], sizeof *texts, "d\n%s\n", CASES[i].meant);
        Sample sample = {.source.dialect.dates = CASES[i].order};
        assert_ok(sample_text(&sample, texts[0]));
        assert_encode_alike(&sample, texts[1], texts[2]);
        sample_free(&sample);
    }
    Text text = {0};
    for (int year = 0; year < 100; year += 4) text_add(&text, "6/15/%02d,%d\n", year, year % 3);
    Sample sample = {0};
    assert_refused(sample_text(&sample, text.chars), ":1: '6/15/00' in column 1 may lie in either");
    sample_free(&sample);
    text_free(&text);
}

TEST(times_of_day_are_numbers_on_a_circle) {
    Sample sample = {0};
    assert_ok(sample_text(&sample, "t,y\n6:00,0\n12:00:00,1\n18:00,0\n"));
    const Column *time = sample.training.encoding->feature;
    assert_int_equal(time->type, COLUMN_TIME);
    assert_true(time->code.center == 0.5 && time->code.waves == 1 && time->code.turns[0] == 1);
    assert_encode_alike(&sample, "t\n18:00\n0:30\n", "t\n6:00 PM\n12:30:00 AM\n");
    assert_refused(
        sample_encode(NULL, sample.training.encoding, "t\n25:00\n", 8, WANT_INPUTS, NULL),
        ":2: '25:00' in column t is not a time of day");
    sample_free(&sample);
    assert_ok(sample_text(&sample, "t,y\n2:1,0\n09:00-17:00,1\n10:00,0\n"));
    assert_int_equal(sample.training.encoding->feature->type, COLUMN_CATEGORY);
    sample_free(&sample);
}

TEST(the_decimal_mark_is_checked_beyond_the_first_rows) {
    static const struct {
        char delimiter;
        const char *cells[2], *refusal, *first; /* the first cell's value */
    } CASES[] = {
        {';', {"1,234", "7"}, ":20002: the comma in '1,234'", NULL},
        {';', {"1.234", "7"}, ":20002: the point in '1.234'", NULL},
        {'\t', {"1,234", "2,5"}, ":20002: the comma in '1,234'", NULL},
        {'\t', {"1,234", "2.5"}, NULL, "1234"},
        {';', {"1.234", "2.5"}, NULL, "1.234"},
        {';', {"2,5", "1.234"}, NULL, "2.5"},
        {',', {"\"1,234\"", "7"}, NULL, "1234"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        const char delimiter = CASES[i].delimiter;
        Text text = {0};
        text_add(&text, "y%cx\n", delimiter);
        for (int row = 0; row < BEYOND_PREVIEW; row++)
            text_add(&text, "%d%c%d\n", row % 9, delimiter, row % 7);
        for (int k = 0; k < 2; k++) text_add(&text, "%s%c1\n", CASES[i].cells[k], delimiter);
        Sample sample = {.options = {.target = "y", .task = TASK_REGRESS}};
        const Status status = sample_text(&sample, text.chars);
        if (CASES[i].refusal) {
            assert_refused(status, CASES[i].refusal);
        } else {
            assert_ok(status);
            double value = 0;
            examples_targets(sample.training.train, BEYOND_PREVIEW, &value);
            assert_string_equal(number_text(value).chars, CASES[i].first);
        }
        sample_free(&sample);
        text_free(&text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_come_back_as_spelled),
        cmocka_unit_test(a_code_finds_its_own_category),
        cmocka_unit_test(numbers_that_differ_only_in_spelling_are_labels),
        cmocka_unit_test(a_quoted_or_listed_marker_is_a_word),
        cmocka_unit_test(a_version_1_model_reads_as_it_did),
        cmocka_unit_test(numbers_are_printed_as_by_printf),
        cmocka_unit_test(dates_count_days),
        cmocka_unit_test(every_day_is_where_libc_has_it),
        cmocka_unit_test(a_columns_dates_settle_order_and_century),
        cmocka_unit_test(times_of_day_are_numbers_on_a_circle),
        cmocka_unit_test(the_decimal_mark_is_checked_beyond_the_first_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
