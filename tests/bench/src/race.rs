//! Contenders take turns, round after round, so that each ratio is of runs that met the machine in one state.

use anyhow::Result;

use crate::{
    contender::{Contender, LIBRDKAFKA, Lap, cpu_of},
    report::Figure,
    stage::{Stage, Topic},
};

pub struct Entrant<'a> {
    pub name: &'a str,
    pub contender: Contender,
    pub topic: &'a Topic,
    /// At full size.
    pub backlog: u64,
}

pub struct Standing {
    name: String,
    pub laps: Vec<Lap>,
}

pub fn race<const N: usize>(stage: &Stage, entrants: [Entrant; N]) -> Result<[Standing; N]> {
    take_turns(stage, entrants.each_ref().map(|entrant| entrant.name), |index| {
        let Entrant { contender, topic, backlog, .. } = &entrants[index];
        contender.run(stage, topic, stage.scaled(*backlog))
    })
}

/// `run` takes the index of a name.
pub fn take_turns<const N: usize>(
    stage: &Stage,
    names: [&str; N],
    mut run: impl FnMut(usize) -> Result<Lap>,
) -> Result<[Standing; N]> {
    let mut standings = names.map(|name| Standing { name: name.to_owned(), laps: Vec::new() });
    for _ in 0..stage.rounds {
        for (index, standing) in standings.iter_mut().enumerate() {
            let lap = run(index)?;
            eprintln!("  {}: {:.0} messages/s", standing.name, lap.per_second);
            standing.laps.push(lap);
        }
    }
    Ok(standings)
}

impl Standing {
    pub fn pace(&self) -> Figure {
        self.median("", "messages/s", |lap| lap.per_second)
    }

    pub fn cpu(&self) -> Figure {
        self.median(", CPU", "s/million", cpu)
    }

    pub fn memory(&self) -> Figure {
        self.median(", peak memory", "MB", memory)
    }

    pub fn figures(&self) -> [Figure; 3] {
        [self.pace(), self.cpu(), self.memory()]
    }

    pub fn pace_over(&self, other: &Self) -> Figure {
        self.over(other, "", |lap| lap.per_second)
    }

    pub fn cpu_over(&self, other: &Self) -> Figure {
        self.over(other, ", CPU", cpu)
    }

    pub fn memory_over(&self, other: &Self) -> Figure {
        self.over(other, ", peak memory", memory)
    }

    pub fn pace_over_ideal(&self, ideal: f64) -> Figure {
        self.median(" over the ideal", "ratio", |lap| lap.per_second / ideal)
    }

    /// Weir's CPU by the kind of thread that spent it.
    pub fn stages(&self) -> [Figure; 3] {
        [("fetching", LIBRDKAFKA), ("driver", "weir-driver"), ("calls", "tokio")].map(|(stage, prefix)| {
            self.median(&format!(", CPU of {stage}"), "s/million", |lap| {
                lap.per_million(cpu_of(&lap.threads, prefix))
            })
        })
    }

    fn median(&self, what: &str, unit: &'static str, read: impl Fn(&Lap) -> f64) -> Figure {
        Figure::median(format!("{}{what}", self.name), self.laps.iter().map(read), unit)
    }

    fn over(&self, other: &Self, what: &str, read: fn(&Lap) -> f64) -> Figure {
        let ratios = self.laps.iter().zip(&other.laps).map(|(ours, theirs)| read(ours) / read(theirs));
        Figure::median(format!("{} over {}{what}", self.name, other.name), ratios, "ratio")
    }
}

fn cpu(lap: &Lap) -> f64 {
    lap.per_million(lap.cpu)
}

fn memory(lap: &Lap) -> f64 {
    lap.peak_rss_bytes as f64 / 1e6
}
