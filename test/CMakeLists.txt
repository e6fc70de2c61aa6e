add_subdirectory(Host)
add_subdirectory(Shim)
add_subdirectory(fuzz)
add_subdirectory(unit)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
configure_file(unit/lit.site.cfg.py.in unit/lit.site.cfg.py @ONLY)
