add_custom_target(kiln DEPENDS kiln_engine kiln_import)
