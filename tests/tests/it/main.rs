//! The product as its users meet it.

mod browser;
mod callers;
mod cluster;
mod cluster_floods;
mod cluster_scripts;
mod cluster_tls;
mod dashboard;
mod docs;
mod extension_points;
mod grpc;
mod lifecycle;
mod live_rules;
mod metrics;
mod mounting;
mod overload;
mod own_config;
mod parsers;
mod regexes;
mod rule_files;
mod sentinel_json;
mod virtual_redis;
