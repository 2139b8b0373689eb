//! Cluster limits and fleets on a real server. A word on the command line picks a table: costs,
//! floods, speed, accuracy or fleet. trypema needs Redis 7.2 or Valkey: name it in `$REDIS_SERVER`.
//! limitador takes part under `RUSTFLAGS="--cfg with_limitador"`.

mod alone;
mod contest;
mod fleet;
#[cfg(with_limitador)]
mod limitador;
mod peers;

use tower_sentinel_benches::is_wanted;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if is_wanted("costs") {
        alone::costs().await;
    }
    if is_wanted("floods") {
        alone::floods().await;
    }
    if is_wanted("speed") || std::env::args().any(|word| word.starts_with("speed:")) {
        contest::speed().await;
    }
    if is_wanted("accuracy") {
        contest::accuracy().await;
    }
    if is_wanted("fleet") {
        fleet::run().await;
    }
}
