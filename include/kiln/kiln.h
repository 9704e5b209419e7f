// All of Kiln's public API. docs/api.md is its guide.
#pragma once

#include "kiln/benchmark.h"
#include "kiln/context.h"
#include "kiln/engine.h"
#include "kiln/error.h"
#include "kiln/inputs.h"
#include "kiln/model.h"
#include "kiln/npy.h"
#include "kiln/pipeline.h"
#include "kiln/verify.h"
#include "kiln/version.h"
