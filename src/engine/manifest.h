// The section "manifest": all that is known of an engine without its graph, its weights or a device.
#pragma once

#include "engine/sections.h"
#include "kiln/engine.h"

namespace kiln {

void write_manifest(const EngineInfo& info, SectionWriter& writer);
EngineInfo read_manifest(const SectionFile& file);

}  // namespace kiln
