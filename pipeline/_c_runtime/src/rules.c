/* Turning features off: by the rules for drivers that report what is not so, and at the app's wish. */

#include <string.h>

#include "device.h"

#define FEATURE_NAME(feature) #feature,

static const char *const feature_names[] = {SHADER_FEATURES(FEATURE_NAME)};

/* A condition that is null or zero holds for all devices. */
typedef struct Rule {
    const char *driver_prefix;
    uint32_t vendor, subgroup_size, min_subgroup_size, subgroups_per_core;
    bool lacks_mixed_dot;
    /* What it does. */
    bool fixes_subgroup;
    const char *disables;
} Rule;

Feature vkm_feature_named(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT(feature_names); i++)
        if (strlen(feature_names[i]) == length && !memcmp(name, feature_names[i], length))
            return (Feature)i;
    return FEATURE_COUNT;
}

/* Also those that need one of them. */
static void turn_off(vkm_device *device, bool *is_lost) {
    static const Feature prerequisites[][2] = {PREREQUISITES};
    for (size_t i = 0; i < COUNT(prerequisites); i++)
        is_lost[prerequisites[i][0]] |= is_lost[prerequisites[i][1]];
    for (size_t i = 0; i < FEATURE_COUNT; i++) {
        device->is_disabled[i] |= device->has[i] && is_lost[i];
        device->has[i] &= !is_lost[i];
    }
}

static bool is_any_or(uint32_t condition, uint32_t value) {
    return !condition || condition == value;
}

static bool is_for(const Rule *rule, const vkm_device *device) {
    const char *prefix = rule->driver_prefix ? rule->driver_prefix : "";
    return rule->vendor == device->properties.vendorID &&
           !strncmp(device->driver_name, prefix, strlen(prefix)) &&
           is_any_or(rule->subgroup_size, device->subgroup_size) &&
           is_any_or(rule->min_subgroup_size, device->least_subgroup) &&
           is_any_or(rule->subgroups_per_core, device->subgroups_per_core) &&
           !(rule->lacks_mixed_dot && device->has_mixed_dot);
}

void vkm_apply_rules(vkm_device *device) {
    static const Rule rules[] = {RULES};
    bool is_lost[FEATURE_COUNT] = {false};
    for (const Rule *rule = rules; rule < rules + COUNT(rules); rule++) {
        if (!is_for(rule, device))
            continue;
        if (rule->disables)
            is_lost[vkm_feature_named(rule->disables, strlen(rule->disables))] = true;
        if (rule->fixes_subgroup)
            device->least_subgroup = device->subgroup_size;
    }
    turn_off(device, is_lost);
}

static vkm_status unknown_feature(const char *name, size_t length) {
    vkm_status status = {VKM_OK, ""};
    vkm_fail(&status, VKM_ERROR_USAGE, "there is no feature named '%.*s'. Choose from",
             (int)MIN(length, sizeof status.message), name);
    for (size_t i = 0; i < COUNT(feature_names); i++)
        vkm_append(&status, "%s %s", i ? "," : "", feature_names[i]);
    return status;
}

vkm_status vkm_device_disable_features(vkm_device *device, const char *names) {
    static const char separators[] = ", \t\r\n";
    if (!device || !names)
        return vkm_null_argument(__func__);
    bool is_lost[FEATURE_COUNT] = {false};
    for (names += strspn(names, separators); *names; names += strspn(names, separators)) {
        size_t length = strcspn(names, separators);
        Feature feature = vkm_feature_named(names, length);
        if (feature == FEATURE_COUNT)
            return unknown_feature(names, length);
        is_lost[feature] = true;
        names += length;
    }
    turn_off(device, is_lost);
    return (vkm_status){VKM_OK, ""};
}
