#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/suggest.h"
#include "cli/cli.h"

static const mlpc_option *find_option(const char *name) {
    const mlpc_option *option = NULL;
    for (int i = 0; (option = mlpc_option_at(i)) && strcmp(option->name, name) != 0;) i++;
    return option;
}

static int refuse_flag(const Command *command, const char *name) {
    Suggestion meant = {.typed = name};
    const mlpc_option *option = NULL;
    for (int i = 0; (option = mlpc_option_at(i)); i++)
        if (option->commands & command->bit) suggest(&meant, option->name);
    if (meant.nearest)
        return complain(EXIT_USAGE, "%s does not take --%s: did you mean --%s?", command->name,
                        name, meant.nearest);
    return complain(EXIT_USAGE, "%s does not take --%s; see mlpc %s --help", command->name, name,
                    command->name);
}

/* `word` is the flag as it was typed. getopt takes any unique prefix for a flag, but we refuse one,
 * since it would change its meaning when an option is added. */
static int set_flag(const Command *command, mlpc_settings *settings, char *word,
                    const char *value) {
    char *name = word + strspn(word, "-"), *equals = strchr(name, '=');
    if (equals) *equals = '\0';
    const mlpc_option *option = find_option(name);
    if (!option || !(option->commands & command->bit)) return refuse_flag(command, name);
    if (!option->value && equals) return complain(EXIT_USAGE, "--%s takes no value", name);
    if (option->value && (!value || (!equals && !strncmp(value, "--", 2))))
        return complain(EXIT_USAGE, "--%s needs a value: %s", name, option->value);
    return exit_code(mlpc_set(settings, name, option->value ? value : "yes"));
}

/* The list ends in zeros. */
static struct option *getopt_flags(void) {
    int count = 0;
    while (mlpc_option_at(count)) count++;
    struct option *flags = calloc((size_t)count + 1, sizeof *flags);
    for (int i = 0; flags && i < count; i++) {
        flags[i].name = mlpc_option_at(i)->name;
        flags[i].has_arg = mlpc_option_at(i)->value ? required_argument : no_argument;
    }
    return flags;
}

/* Gathers the operands at the front of `argv`, over words that getopt has passed. */
static int read_arguments(const Command *command, Call *call, int argc, char **argv) {
    enum { OPERAND = 1 }; /* "-" below asks for operands in order, and ":" for no messages */
    struct option *flags = getopt_flags();
    int code = flags ? EXIT_SUCCESS : complain(EXIT_FAILURE, "out of memory");
    for (int at = optind, got;
         !code && (got = getopt_long_only(argc, argv, "-:", flags, NULL)) != -1; at = optind) {
        if (got == OPERAND)
            call->operands[call->count++] = optarg;
        else
            code = set_flag(command, call->settings, argv[at], got ? NULL : optarg);
    }
    while (optind < argc) call->operands[call->count++] = argv[optind++]; /* after "--" */
    free(flags);
    return code;
}

static bool asks_for_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

/* `words` begins with the command's name, and ends in NULL. */
static int run_command(const Command *command, mlpc_settings *settings, int count, char **words) {
    for (char **word = words; *word && strcmp(*word, "--") != 0; word++)
        if (asks_for_help(*word)) {
            print_help(command);
            return EXIT_SUCCESS;
        }
    Call call = {settings, words + 1, 0};
    const int code = read_arguments(command, &call, count, words);
    if (code) return code;
    if (call.count < command->least || call.count > command->most)
        return complain(EXIT_USAGE, "too %s arguments; the usage is\n%s",
                        call.count < command->least ? "few" : "many", command->usage);
    const bool takes_steps = command->bit & (MLPC_FOR_TRAIN | MLPC_FOR_BENCH);
    return takes_steps ? run_on_ranks(command, &call) : command->run(&call);
}

static const Command *find_command(const char *name) {
    const Command *command = commands;
    while (command->name && strcmp(command->name, name) != 0) command++;
    return command->name ? command : NULL;
}

static int refuse_command(const char *name) {
    Suggestion meant = {.typed = name};
    for (const Command *command = commands; command->name; command++)
        suggest(&meant, command->name);
    suggest(&meant, "--help");
    suggest(&meant, "--version");
    if (meant.nearest)
        return complain(EXIT_USAGE, "unknown command '%s': did you mean %s?", name, meant.nearest);
    return complain(EXIT_USAGE, "unknown command '%s'; see mlpc --help", name);
}

static int dispatch(int count, char **words) {
    const char *first = words[0];
    if (!first) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const Command *command = find_command(first);
    if (command) {
        mlpc_settings *settings = NULL;
        if (mlpc_settings_new(&settings)) return exit_code(MLPC_MEMORY);
        mlpc_set_log(settings, log_to, stderr);
        const int code = run_command(command, settings, count, words);
        mlpc_settings_free(settings);
        return code;
    }
    if (!strcmp(first, "--version")) {
        printf("mlpc %s (back ends: %s)\n", mlpc_version(), mlpc_backends());
    } else if (!strcmp(first, "--man")) {
        print_manual();
    } else if (asks_for_help(first) || !strcmp(first, "help")) {
        command = words[1] ? find_command(words[1]) : NULL;
        command ? print_help(command) : print_overview(stdout);
    } else {
        return refuse_command(first);
    }
    return EXIT_SUCCESS;
}

/* A run's file would take the number of a closed stream, and get its messages. Opened the wrong way
 * round, the stand-in fails as the closed stream would. */
static void hold_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

static void on_bus_error(int number) {
    static const char message[] =
        "mlpc: a file was cut short, or its disk failed, while it was in use\n";
    (void)number, (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    hold_closed_streams();
    signal(SIGBUS, on_bus_error); /* a model file is mapped while it loads */
    signal(SIGXFSZ, SIG_IGN);     /* a file size limit then fails the write, like a full disk */
    const int code = dispatch(argc - 1, argv + (argc > 0));
    if (!code && (fflush(stdout) != 0 || ferror(stdout)))
        return complain(EXIT_FAILURE, "cannot write the output: %m");
    return code;
}
