#include "calls/recipe.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"
#include "calls/java_class.h"
#include "calls/task_rules.h"

#include <inttypes.h>
#include <string.h>

struct blanks {
    const Dsec__V1__Task *task;
    uint64_t memory_bytes;
    char class[JAVA_CLASS_SIZE]; /* found when it is first wanted */
};

static char *fill_in(const char *word, struct blanks *blanks) {
    if (!strchr(word, '{')) return must_strdup(word);
    AUTO_BUFFER struct buffer text = {0};
    while (*word)
        if (text_starts_with(word, "{class}")) {
            if (!*blanks->class) java_class_find(blanks->class, blanks->task->code.data, blanks->task->code.len);
            buffer_append_text(&text, blanks->class);
            word += strlen("{class}");
        } else if (text_starts_with(word, "{memory}")) {
            buffer_printf(&text, "%" PRIu64, blanks->memory_bytes);
            word += strlen("{memory}");
        } else {
            buffer_append(&text, word++, 1);
        }
    return must_copy(buffer_data(&text), buffer_size(&text));
}

static ProtobufCBinaryData *fill_in_line(struct word_list line, size_t more, struct blanks *blanks) {
    ProtobufCBinaryData *words = must_calloc(line.count + more, sizeof *words);
    for (size_t i = 0; i < line.count; i++) {
        char *word = fill_in(line.items[i], blanks);
        words[i] = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
    }
    return words;
}

static const char *program_of(const struct recipe *recipe, bool is_compile) {
    return (const char *)(is_compile ? recipe->compile : recipe->run)->data;
}

static bool is_in_working_directory(const char *program) {
    return *program != '/' && strchr(program, '/');
}

static int check_free(const struct recipe *recipe, const char *path, const char *role, dsec_error *err) {
    /* Filling in its blanks has made it longer. */
    if (task_path_check(path, true, err) < 0) return error_code(err);
    for (size_t i = 0; i < recipe->task->n_files; i++)
        if (task_paths_clash(recipe->task->files[i]->path, path))
            return error_set(err, -EINVAL, "the file \"%.200s\" is in the way of \"%.200s\", where %s %s",
                             recipe->task->files[i]->path, path, recipe->language->name, role);
    return 0;
}

int recipe_init(struct recipe *recipe, const char *project, struct project_terms terms, const Dsec__V1__Task *task,
                const struct language *language, dsec_error *err) {
    *recipe = (struct recipe){
        project, terms, task, language, task_compile_limits(task, terms.quota), task_run_limits(task, terms.quota)};
    struct blanks blanks = {task, recipe->run_limits.memory_bytes};
    recipe->run = fill_in_line(language->run, task->n_args, &blanks);
    for (size_t i = 0; i < task->n_args; i++) recipe->run[language->run.count + i] = task->args[i];
    recipe->preload = word_list_join(language->preload, ",");

    blanks.memory_bytes = recipe->compile_limits.memory_bytes;
    recipe->compile = fill_in_line(language->compile, 0, &blanks);
    recipe->artifacts = must_calloc(language->artifacts.count, sizeof *recipe->artifacts);
    for (size_t i = 0; i < language->artifacts.count; i++)
        recipe->artifacts[i] = fill_in(language->artifacts.items[i], &blanks);
    dsec__v1__call_file__init(&recipe->source);
    recipe->source.path = fill_in(language->source.items[0], &blanks);
    recipe->source.content = task->code;
    recipe->source.executable = is_in_working_directory(program_of(recipe, false));

    recipe->files = must_calloc(1 + task->n_files, sizeof *recipe->files);
    recipe->files[recipe->file_count++] = &recipe->source;
    for (size_t i = 0; i < task->n_files; i++) recipe->files[recipe->file_count++] = task->files[i];

    for (size_t i = 0; i < language->artifacts.count; i++)
        if (check_free(recipe, recipe->artifacts[i], "puts what it compiles", err) < 0) return error_code(err);
    return check_free(recipe, recipe->source.path, "saves the code", err);
}

void recipe_fini(struct recipe *recipe) {
    const struct language *language = recipe->language;
    if (!language) return;
    for (size_t i = 0; i < language->compile.count; i++) free(recipe->compile[i].data);
    for (size_t i = 0; i < language->run.count; i++) free(recipe->run[i].data);
    for (size_t i = 0; i < language->artifacts.count; i++) free(recipe->artifacts[i]);
    free(recipe->compile);
    free(recipe->run);
    free(recipe->artifacts);
    free(recipe->preload);
    free(recipe->source.path);
    free(recipe->files);
}

void recipe_set_artifacts(struct recipe *recipe, const Dsec__V1__StepResult *compiled) {
    recipe->file_count = 1 + recipe->task->n_files;
    recipe->files = must_realloc(recipe->files, (recipe->file_count + compiled->n_files) * sizeof *recipe->files);
    for (size_t i = 0; i < compiled->n_files; i++) recipe->files[recipe->file_count++] = compiled->files[i];
}

struct order_request recipe_compile(const struct recipe *recipe) {
    return (struct order_request){.project = recipe->project,
                                  .task = recipe->task,
                                  .preload = "",
                                  .step = {.argv = {recipe->compile, recipe->language->compile.count},
                                           .files = recipe->files,
                                           .file_count = 1 + recipe->task->n_files,
                                           .fetch = (const char *const *)recipe->artifacts,
                                           .fetch_count = recipe->language->artifacts.count,
                                           .limits = &recipe->compile_limits}};
}

struct order_request recipe_run(const struct recipe *recipe, uint32_t input) {
    const Dsec__V1__Task *task = recipe->task;
    const struct language *language = recipe->language;
    return (struct order_request){.project = recipe->project,
                                  .task = task,
                                  .takes_devices = true,
                                  .forked_argv = {recipe->run, language->is_forked ? language->run.count : 0},
                                  .preload = language->is_forked ? recipe->preload : "",
                                  .step = {.argv = {recipe->run, language->run.count + task->n_args},
                                           .files = recipe->files,
                                           .file_count = recipe->file_count,
                                           .input = task->n_inputs ? task->inputs[input] : (ProtobufCBinaryData){0},
                                           .fetch = (const char *const *)task->fetch,
                                           .fetch_count = task->n_fetch,
                                           .protected_paths = task->protected_paths,
                                           .protected_count = task->n_protected_paths,
                                           .limits = &recipe->run_limits}};
}

void recipe_blame_image(const struct recipe *recipe, bool is_compile, const char *reason, dsec_error *err) {
    error_describe(err, -ENOEXEC, "image \"%.100s\"%s cannot %s %s with \"%.100s\": %s", recipe->task->image,
                   recipe->task->n_layers ? " and its layers" : "", is_compile ? "compile" : "run",
                   recipe->language->name, program_of(recipe, is_compile), reason);
}

int recipe_check_started(const struct recipe *recipe, bool is_compile, Dsec__V1__StepResult *step, dsec_error *err) {
    Dsec__V1__ExecResult *result = step->result;
    if (result->cause != DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_NOT_STARTED ||
        result->blame == DSEC__V1__BLAME__BLAME_PLATFORM)
        return 0;
    if (is_in_working_directory(program_of(recipe, is_compile))) {
        result->blame = DSEC__V1__BLAME__BLAME_WORKLOAD;
        return 0;
    }
    recipe_blame_image(recipe, is_compile, *result->detail ? result->detail : "it does not start", err);
    return -ENOEXEC;
}

void recipe_explain(const struct recipe *recipe, bool is_compile, const dsec_error *failure, dsec_error *err) {
    *err = *failure;
    if (failure->code == -ENOEXEC)
        recipe_blame_image(recipe, is_compile, failure->message, err);
    else if (failure->code == -E2BIG && is_compile)
        error_prefix(err, "compile");
}
