use weir_store as _;
