//! `lakelens cluster`

use std::net::IpAddr;

use lakelens_core::ClusterRole;
use lakelens_core::quantity::parse_bytes;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take queries, and hand their stages to the executors
    Scheduler {
        /// The address to listen on; whoever reaches it can run queries
        #[arg(long, default_value = "127.0.0.1")]
        bind: IpAddr,
        #[arg(long, default_value_t = 50050)]
        port: u16,
    },
    /// Run stages, with this machine's own storage keys
    Executor {
        #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50050")]
        scheduler: String,
        /// The address to listen on
        #[arg(long, default_value = "127.0.0.1")]
        bind: IpAddr,
        /// The name by which the other machines reach this one [default: its address]
        #[arg(long)]
        host: Option<String>,
        /// For rows [default: a free one]
        #[arg(long)]
        port: Option<u16>,
        /// For the scheduler's orders [default: a free one]
        #[arg(long, value_name = "PORT")]
        control_port: Option<u16>,
        /// How many partitions run at once [default: this machine's cores]
        #[arg(long)]
        cores: Option<std::num::NonZeroUsize>,
        /// Memory for queries and caches, such as 512MiB [default: 60% of this machine's]
        #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
        memory_limit: Option<usize>,
    },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    let (role, memory_limit) = match command {
        Command::Scheduler { bind, port } => (ClusterRole::Scheduler { bind, port }, None),
        Command::Executor { scheduler, bind, host, port, control_port, cores, memory_limit } => {
            let (port, control_port) = (port.unwrap_or(0), control_port.unwrap_or(0));
            (
                ClusterRole::Executor { scheduler, bind, host, port, control_port, cores: cores.map(usize::from) },
                memory_limit,
            )
        }
    };
    Ok(super::open(memory_limit)?.serve(role, |line| eprintln!("{line}"))?)
}
