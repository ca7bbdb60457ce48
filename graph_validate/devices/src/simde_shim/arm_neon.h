/* Off Arm, SIMDe provides the NEON intrinsics under their own names. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/arm/neon.h>
