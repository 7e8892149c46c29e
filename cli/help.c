/* --help and the man page, both from the tables of commands and options. */
#include <limits.h>
#include <string.h>

#include "cli/cli.h"

#define TAGLINE "train multilayer perceptrons on a CPU or a GPU, and predict with them"
#define TERMS                                                                                      \
    "DATA is CSV, TSV, LIBSVM, NPY or IDX, plain or gzip; - is standard input.\n"                  \
    "RUN is a run's folder or a model file. COL is a name or a 1-based number.\n"                  \
    "The exit status is 0 for success, 2 for a wrong call and 1 for any other failure.\n"

const Command commands[] = {
    {"train", MLPC_FOR_TRAIN, 0, 1, command_train,
     "mlpc train DATA [--target COL,... | --labels FILE] --out RUN [options]\n"
     "mlpc train --resume RUN [DATA]",
     "Train a model. What no option sets is chosen from the data, and printed.",
     "mlpc train houses.csv --target price --out run\n"
     "mlpc train houses.csv --target price --ensemble --out run\n"
     "mlpc train houses.csv --target price --quantiles 0.1,0.5,0.9 --out run\n"
     "mlpc train images.npy --labels labels.npy --hidden 512,256 --epochs 30 --out run\n"
     "mlpc train images.npy --labels labels.npy --gpus 4 --batch 8192 --out run\n"
     "mlpc train houses.csv --target price --folds 5 --sweep lr=0.001,0.003 --out run\n"
     "mlpc train --resume run"},
    {"predict", MLPC_FOR_PREDICT, 2, 2, command_predict, "mlpc predict RUN DATA [options]",
     "Print CSV: a header, then each row's prediction and class probabilities.",
     "mlpc predict run new-houses.csv > prices.csv\n"
     "mlpc predict run new-houses.csv --with id > prices.csv\n"
     "mlpc predict run images.npy --npy probabilities.npy"},
    {"eval", MLPC_FOR_EVAL, 2, 2, command_eval, "mlpc eval RUN DATA [--labels FILE] [options]",
     "Score a model: accuracy, log loss, AUC and F1, or errors such as rmse.",
     "mlpc eval run test.csv\n"
     "mlpc eval run test.csv --importance\n"
     "mlpc eval run images.npy --labels labels.npy --json"},
    {"export", MLPC_FOR_EXPORT, 1, 1, command_export, "mlpc export RUN --c FILE.c [options]",
     "Write a model as C99 that needs only libm.", "mlpc export run --c price.c"},
    {"info", MLPC_FOR_INFO, 1, 1, command_info, "mlpc info RUN [options]",
     "Show a model's layers and columns.", "mlpc info run"},
    {"bench", MLPC_FOR_BENCH, 1, INT_MAX, command_bench, "mlpc bench CASE... [options]",
     "Time a training step. CASE is WIDTHS:BATCH:LOSS or one of tiny, mnist, table, csv,\n"
     "field64, field128 and wide. LOSS is ce, bce, pinball or a name that --loss takes.\n"
     "A case that ends in xK, such as tinyx128, is one step of K members.",
     "mlpc bench tiny mnist --json\n"
     "mlpc bench 32-64-64-4:4096:mse --device cpu --threads 4"},
    {0},
};

static void print_indented(FILE *out, const char *lines, int first, int rest) {
    for (int indent = first; *lines; indent = rest) {
        const int length = (int)strcspn(lines, "\n");
        fprintf(out, "%*s%.*s\n", indent, "", length, lines);
        lines += length + (lines[length] != '\0');
    }
}

void print_overview(FILE *out) {
    fputs("mlpc: " TAGLINE "\n\n", out);
    for (const Command *command = commands; command->name; command++) {
        fprintf(out, "  %-9s", command->name);
        print_indented(out, command->summary, 0, 11);
    }
    fputs("\nExamples:\n"
          "  mlpc train houses.csv --target price --out run\n"
          "  mlpc predict run new-houses.csv\n\n"
          "mlpc COMMAND --help lists a command's options. --version names the back ends, and\n"
          "--man prints the manual page.\n",
          out);
}

void print_help(const Command *command) {
    enum { HELP_COLUMN = 28 };
    printf("Usage: ");
    print_indented(stdout, command->usage, 0, 7);
    printf("\n%s\n\nOptions:\n", command->summary);
    const mlpc_option *option = NULL;
    for (int i = 0; (option = mlpc_option_at(i)); i++) {
        if (!(option->commands & command->bit)) continue;
        const int used = printf("  --%s %s", option->name, option->value ? option->value : "");
        if (used >= HELP_COLUMN) putchar('\n');
        printf("%*s %s\n", HELP_COLUMN - (used < HELP_COLUMN ? used : 0), "", option->help);
    }
    printf("\nExamples:\n");
    print_indented(stdout, command->examples, 2, 2);
    printf("\n" TERMS);
}

/* Roff would turn a bare hyphen into one that a shell does not know. */
static void print_roff(const char *before, const char *text, const char *after) {
    fputs(before, stdout);
    for (; text && *text; text++) printf(*text == '-' ? "\\%c" : "%c", *text);
    fputs(after, stdout);
}

void print_manual(void) {
    printf(".TH MLPC 1 \"\" \"mlpc %s\"\n.SH NAME\nmlpc \\- " TAGLINE "\n", mlpc_version());
    printf(".SH SYNOPSIS\n.nf\n");
    for (const Command *command = commands; command->name; command++)
        print_roff("", command->usage, "\n");
    print_roff(".fi\n.SH DESCRIPTION\n", TERMS, "");
    for (const Command *command = commands; command->name; command++) {
        print_roff(".SS mlpc ", command->name, "\n");
        print_roff("", command->summary, "\n");
        print_roff(".PP\n.EX\n", command->examples, "\n.EE\n");
        const mlpc_option *option = NULL;
        for (int i = 0; (option = mlpc_option_at(i)); i++) {
            if (!(option->commands & command->bit)) continue;
            print_roff(".TP\n\\fB\\-\\-", option->name, "\\fR");
            print_roff(" \\fI", option->value, "\\fR\n");
            print_roff("", option->help, "\n");
        }
    }
}
