#include "cli/call_report.h"

#include "cli/allocate.h"
#include "cli/call_files.h"
#include "cli/outcome.h"
#include "cli/output.h"
#include "cli/records.h"

static void print_bytes(FILE *to, dsec_bytes bytes) {
    fwrite(bytes.data, 1, bytes.size, to);
    fflush(to);
}

static void print_record(const struct options *o, const dsec_call_result *result) {
    json_t *record = call_record(result);
    if (o->inputs.count > 0) json_object_set_new(record, "input", json_of_text(o->inputs.items[result->input]));
    print_json(record);
    fflush(stdout);
}

/* It is the same for every input, so it is said once. */
static int report_compiler(const struct options *o, const dsec_call_result *result, bool is_news) {
    const dsec_exec *exec = result->compile->exec;
    if (!is_news) return exec_status(exec);
    if (!o->json) {
        print_bytes(stderr, exec->out);
        print_bytes(stderr, exec->err);
    }
    outcome_explain(exec, "while compiling: ");
    say("the code did not compile, so it was not run");
    return exec_status(exec);
}

static bool save_files(const struct options *o, const dsec_call_result *result, const char *subject) {
    AUTO_FREE char *numbered = o->inputs.count > 1 ? allocate_text("%s/%zu", o->save, result->input + 1) : NULL;
    if (result->run->file_count == 0) say("%sit left no file that --fetch names", subject);
    bool saved_all = true;
    for (size_t i = 0; i < result->run->file_count; i++) {
        dsec_error err;
        if (call_save_file(numbered ? numbered : o->save, &result->run->files[i], &err) == 0) continue;
        say("%s%s", subject, err.message);
        saved_all = false;
    }
    return saved_all;
}

static int report_step(const struct options *o, const dsec_step *step, const char *subject) {
    if (!o->json) {
        print_bytes(stdout, step->exec->out);
        print_bytes(stderr, step->exec->err);
    }
    outcome_explain(step->exec, subject);
    return exec_status(step->exec);
}

int call_report(const struct invocation *call, const dsec_call_results *results) {
    const struct options *o = &call->options;
    int overall = 0;
    bool compiler_is_news = true;
    for (size_t i = 0; i < results->count; i++) {
        const dsec_call_result *result = results->items[i];
        bool is_one_of_many = results->count > 1;
        AUTO_FREE char *subject =
            allocate_text("%s%s", is_one_of_many ? o->inputs.items[i] : "", is_one_of_many ? ": " : "");
        bool is_saved = !result->run || !o->save || save_files(o, result, subject);
        if (o->json && (!result->error || result->spoiled)) print_record(o, result);
        int status = STATUS_PLATFORM;
        if (result->run || result->spoiled) {
            status = report_step(o, result->run ? result->run : result->spoiled, subject);
            if (is_one_of_many && status != 0) say("%sstatus %d", subject, status);
        } else if (result->error) {
            say("%s%s", subject, result->error->message);
        } else {
            status = report_compiler(o, result, compiler_is_news);
            compiler_is_news = false;
        }
        if (!is_saved) status = STATUS_PLATFORM;
        if (overall == 0 || status == STATUS_PLATFORM) overall = status;
    }
    return overall;
}
