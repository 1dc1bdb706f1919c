/* `tessera checkpoint convert`. */
#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "checkpoint/bar.h"
#include "checkpoint/checkpoint.h"
#include "cli.h"
#include "common/files.h"
#include "common/flags.h"
#include "common/print.h"

typedef struct convert_request {
    const char *mapping;
    bool inverse;
    const char *config;
    const char *dtype;
    const char *quantize;
    const char *unquantized;
    size_t max_file_bytes;
    size_t scratch;
    bool no_verify;
} convert_request;

static const flag flags[] = {
    {"--mapping", "NAME", FLAG_TEXT, offsetof(convert_request, mapping),
     "vllm, megatron, transformers or a mapping's file"},
    {"--inverse", NULL, FLAG_SWITCH, offsetof(convert_request, inverse),
     "apply the mapping backward, to Hugging Face's form"},
    {"--config", "FILE", FLAG_TEXT, offsetof(convert_request, config),
     "the mapping's numbers; by default the source's config.json"},
    {"--dtype", "TYPE", FLAG_TEXT, offsetof(convert_request, dtype),
     "store the model's floats as this type; without --quantize, dequantise too"},
    {"--quantize", "SCHEME", FLAG_TEXT, offsetof(convert_request, quantize),
     "quantise the linear layers: fp8-block, int8-channel, mxfp4, nvfp4 and others"},
    {"--unquantized", "PATTERNS", FLAG_TEXT, offsetof(convert_request, unquantized),
     "modules not to quantise, such as 'layers.0,*.down_proj'"},
    {"--max-file-size", "BYTES", FLAG_BYTES, offsetof(convert_request, max_file_bytes),
     "start a new file beyond this; by default 512M to 5G"},
    {"--scratch", "BYTES", FLAG_BYTES, offsetof(convert_request, scratch),
     "memory for tensors' data; by default 128M"},
    {"--no-verify", NULL, FLAG_SWITCH, offsetof(convert_request, no_verify),
     "ignore the source's checksums"},
    {0},
};

static const char usage[] =
    "Usage: tessera checkpoint convert PATH FOLDER [FLAGS]\n\n"
    "Saves the checkpoint at PATH into FOLDER, with checksums, whole or not at all. FOLDER may be\n"
    "PATH. If PATH is a folder, FOLDER also gets the config and tokenizer files that it lacks.\n"
    "Quantising or dequantising sets the quantization_config in FOLDER's config.json.\n";

typedef struct path_text {
    char text[PATH_MAX + NAME_MAX + 2];
} path_text;

static path_text join(const char *folder, const char *name)
{
    path_text path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

static bool has_type(const char *path, mode_t type)
{
    struct stat facts;
    return stat(path, &facts) == 0 && (facts.st_mode & S_IFMT) == type;
}

/* Release `text` with free(), even after a failure. */
static tsr_status read_text(const char *path, char **text)
{
    size_t bytes;
    tsr_status status = file_read(path, text, &bytes);
    if (status == TSR_OK)
        (*text)[bytes] = '\0';
    return status;
}

static tsr_status add_config(const char *path, tsr_mapping **mapping)
{
    char *text;
    tsr_mapping *plain = *mapping;
    *mapping = NULL;
    tsr_status status = read_text(path, &text);
    if (status == TSR_OK)
        status = flags_blame(path, tsr_mapping_with_config(plain, text, mapping));
    free(text);
    tsr_mapping_destroy(plain);
    return status;
}

/* Destroy `out` even after a failure. */
static tsr_status open_mapping(const convert_request *request, const char *source,
                               tsr_mapping **out)
{
    tsr_status status = flags_blame("--mapping", tsr_mapping_load(request->mapping, out));
    path_text copy = join(source, "");
    const path_text beside =
        join(has_type(source, S_IFDIR) ? source : dirname(copy.text), "config.json");
    if (status == TSR_OK && (request->config || has_type(beside.text, S_IFREG)))
        status = add_config(request->config ? request->config : beside.text, out);
    if (status != TSR_OK || !request->inverse)
        return status;
    tsr_mapping *forward = *out;
    status = tsr_mapping_inverse(forward, out);
    tsr_mapping_destroy(forward);
    return status;
}

static int is_companion(const struct dirent *entry)
{
    return fnmatch("*.@(json|txt|model|spm|jinja|tiktoken|py)", entry->d_name,
                   FNM_PERIOD | FNM_EXTMATCH) == 0 &&
           !strstr(entry->d_name, ".index.");
}

typedef struct contents {
    char *bytes;
    size_t length;
} contents;

static bool write_contents(FILE *file, const void *source)
{
    const contents *c = source;
    fwrite(c->bytes, 1, c->length, file);
    return true;
}

static bool is_lacking(const char *from, const char *to)
{
    struct stat facts;
    return lstat(to, &facts) != 0 && has_type(from, S_IFREG);
}

static tsr_status copy_if_absent(const char *from, const char *to)
{
    if (!is_lacking(from, to))
        return TSR_OK;
    contents c;
    tsr_status status = file_read(from, &c.bytes, &c.length);
    if (status == TSR_OK)
        status = tsri_file_replace(to, write_contents, &c);
    free(c.bytes);
    return status;
}

/* The copy appears with its new quantization_config, so no reader meets the old one. */
static tsr_status copy_config(const char *from, const char *to, const tsr_checkpoint *result)
{
    if (!is_lacking(from, to))
        return TSR_OK;
    char *old;
    contents c = {0};
    tsr_status status = read_text(from, &old);
    if (status == TSR_OK && (status = tsr_checkpoint_config(result, old, &c.bytes)) == TSR_OK) {
        c.length = strlen(c.bytes);
        status = tsri_file_replace(to, write_contents, &c);
    }
    free(old);
    tsr_text_free(c.bytes);
    return status == TSR_OK ? TSR_OK
                            : tsr_fail(status, "the tensors are saved, but not their config: %s",
                                       tsr_last_error());
}

/* `changed` is the new checkpoint if its schemes are not the source's, and otherwise NULL. */
static tsr_status copy_companions(const char *source, const char *folder,
                                  const tsr_checkpoint *changed)
{
    struct dirent **entries;
    const int count = scandir(source, &entries, is_companion, NULL);
    if (count < 0)
        return tsri_file_fail("list", source);
    tsr_status status = TSR_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const path_text from = join(source, name);
        const path_text to = join(folder, name);
        if (status == TSR_OK && changed && strcmp(name, "config.json") == 0)
            status = copy_config(from.text, to.text, changed);
        else if (status == TSR_OK && !(changed && strcmp(name, "hf_quant_config.json") == 0))
            status = copy_if_absent(from.text, to.text);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* `was_quantized` is set if the source has quantised weights. */
static tsr_status convert(const convert_request *request, const char *source, const char *folder,
                          tsr_convert_opts opts, bool *was_quantized)
{
    tsr_mapping *mapping = NULL;
    tsr_checkpoint *checkpoint;
    const tsr_checkpoint_opts how = {sizeof how, .no_verify = request->no_verify};
    tsr_status status = tsr_checkpoint_open(source, &how, &checkpoint);
    if (status == TSR_OK && request->mapping)
        status = open_mapping(request, source, &mapping);
    bar progress = bar_start("converting");
    opts.mapping = mapping;
    opts.report_progress = bar_show;
    opts.progress_user = &progress;
    if (status == TSR_OK)
        status = tsr_checkpoint_convert(checkpoint, folder, &opts);
    bar_clear(&progress);
    *was_quantized = checkpoint_add_up(checkpoint).quantized > 0;
    tsr_checkpoint_close(checkpoint);
    tsr_mapping_destroy(mapping);
    return status;
}

static tsr_status check_request(const convert_request *request, const char *folder,
                                tsr_convert_opts *opts)
{
    *opts = (tsr_convert_opts){sizeof *opts, .scratch_limit = request->scratch,
                               .max_file_bytes = request->max_file_bytes,
                               .unquantized = request->unquantized};
    if (!folder)
        return tsr_fail(TSR_ERR_INVALID, "name a checkpoint, and then the folder to save it in");
    if (!request->mapping && (request->inverse || request->config))
        return tsr_fail(TSR_ERR_INVALID, "%s needs --mapping",
                        request->inverse ? "--inverse" : "--config");
    if (request->unquantized && !request->quantize)
        return tsr_fail(TSR_ERR_INVALID, "--unquantized needs --quantize");
    tsr_status status = TSR_OK;
    if (request->quantize)
        status =
            flags_blame("--quantize", tsr_scheme_from_text(request->quantize, &opts->quantize));
    /* That is the only form of nvfp4 that transformers opens. */
    opts->quantize.reciprocal = opts->quantize.kind == TSR_SCHEME_NVFP4;
    if (status == TSR_OK && request->dtype)
        status = flags_blame("--dtype", tsr_dtype_from_text(request->dtype, &opts->dtype));
    return status;
}

int checkpoint_convert(int argc, char **argv)
{
    convert_request request = {0};
    const char *paths[2] = {0};
    int exit_status = CLI_EXIT_OK;
    if (!flags_parse_operands(argc, argv, usage, (flag_group[]){{"Flags", flags, &request}, {0}}, 2,
                              paths, &exit_status))
        return exit_status;
    tsr_convert_opts opts;
    if (check_request(&request, paths[1], &opts) != TSR_OK)
        return flags_misuse(argv[0]);

    tsr_checkpoint *result = NULL;
    bool was_quantized = false;
    tsr_status status = convert(&request, paths[0], paths[1], opts, &was_quantized);
    if (status == TSR_OK)
        status = tsr_checkpoint_open(paths[1], NULL, &result);
    const bool changes_schemes = request.quantize || (request.dtype && was_quantized);
    if (status == TSR_OK && has_type(paths[0], S_IFDIR))
        status = copy_companions(paths[0], paths[1], changes_schemes ? result : NULL);
    const checkpoint_totals totals = checkpoint_add_up(result);
    tsr_checkpoint_close(result);
    if (status != TSR_OK)
        return print_failure(argv[0], status);
    fputs("saved ", stdout);
    checkpoint_print_totals(totals);
    putchar('\n');
    return CLI_EXIT_OK;
}
