//! One small LSTM layer with a linear output, trained on absolute error by Adam.
//!
//! Every step of a stretch is scored, so one pass costs no more than running the series thrice.
//! The output starts at zero: an untrained network corrects nothing.

use std::array::from_fn;

use fastrand::Rng;

const INPUTS: usize = 3;
const UNITS: usize = 8;
/// What a gate reads: the inputs, the last outputs, and a constant for its bias.
const WIDTH: usize = INPUTS + UNITS + 1;
/// For each unit: input, forget, output and candidate.
const GATES: usize = 4 * UNITS;
/// A row for each gate, and one for the output.
const ROWS: usize = GATES + 1;

/// Steps that settle the memory before a stretch is scored.
const WARM_UP: usize = 12;
const STRETCH: usize = 48;
const PASSES: usize = 12;
const LEARNING_RATE: f32 = 0.01;

type Row = [f32; WIDTH];
type Weights = [Row; ROWS];

pub(super) struct Example {
    pub inputs: [f32; INPUTS],
    pub wanted: f32,
    pub weight: f32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Memory {
    cells: [f32; UNITS],
    outputs: [f32; UNITS],
}

#[derive(Clone)]
pub(super) struct Lstm(Box<Weights>);

/// What the way back needs of one step forward.
struct Step {
    read: Row,
    gates: [f32; GATES],
    cells_before: [f32; UNITS],
    squashed_cells: [f32; UNITS],
    shown: Row,
    answer: f32,
}

impl Lstm {
    pub fn train(examples: &[Example], seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut lstm, mut adam) = (Self::untrained(&mut rng), Adam::default());
        let updates = PASSES * examples.len() / STRETCH;
        for update in 0..updates {
            let start = rng.usize(..=examples.len().saturating_sub(WARM_UP + STRETCH));
            let stretch = &examples[start..examples.len().min(start + WARM_UP + STRETCH)];
            let rate = LEARNING_RATE * (1.0 - update as f32 / updates as f32);
            let gradient = lstm.gradient(stretch);
            adam.descend(&mut lstm.0, &gradient, rate);
        }
        lstm
    }

    pub fn next(&self, memory: &mut Memory, inputs: [f32; INPUTS]) -> f32 {
        self.step(memory, inputs).answer
    }

    fn untrained(rng: &mut Rng) -> Self {
        let spread = (UNITS as f32).sqrt().recip();
        let mut weights: Weights = from_fn(|_| from_fn(|_| (2.0 * rng.f32() - 1.0) * spread));
        // It starts out inclined to remember.
        weights[UNITS..2 * UNITS].iter_mut().for_each(|forget| forget[WIDTH - 1] = 1.0);
        weights[GATES] = [0.0; WIDTH];
        Self(Box::new(weights))
    }

    fn step(&self, memory: &mut Memory, inputs: [f32; INPUTS]) -> Step {
        let (read, cells_before) = (row(inputs, memory.outputs), memory.cells);
        let gates: [f32; GATES] = from_fn(|gate| {
            let sum = dot(&self.0[gate], &read);
            if gate < 3 * UNITS { sigmoid(sum) } else { tanh(sum) }
        });
        memory.cells = from_fn(|unit| {
            let [input, forget, _, candidate] = of_unit(&gates, unit);
            forget * cells_before[unit] + input * candidate
        });
        let squashed_cells = memory.cells.map(tanh);
        memory.outputs = from_fn(|unit| gates[2 * UNITS + unit] * squashed_cells[unit]);
        let shown = row(inputs, memory.outputs);
        Step { read, gates, cells_before, squashed_cells, shown, answer: dot(&self.0[GATES], &shown) }
    }

    /// Backpropagation through time.
    fn gradient(&self, stretch: &[Example]) -> Weights {
        let mut memory = Memory::default();
        let steps: Vec<_> = stretch.iter().map(|example| self.step(&mut memory, example.inputs)).collect();
        let mut gradient = [[0.0; WIDTH]; ROWS];
        let (mut by_read, mut by_cells) = ([0.0; WIDTH], [0.0; UNITS]);
        for (step, example) in steps.iter().zip(stretch).skip(WARM_UP).rev() {
            let by_answer = example.weight * (step.answer - example.wanted).signum();
            add_scaled(&mut gradient[GATES], &step.shown, by_answer);
            let mut by_shown = std::mem::take(&mut by_read);
            add_scaled(&mut by_shown, &self.0[GATES], by_answer);
            for unit in 0..UNITS {
                let [input, forget, output, candidate] = of_unit(&step.gates, unit);
                let (by_output, squashed) = (by_shown[INPUTS + unit], step.squashed_cells[unit]);
                let by_cell = by_cells[unit] + by_output * output * (1.0 - squashed * squashed);
                by_cells[unit] = by_cell * forget;
                let by_sums = [
                    by_cell * candidate * input * (1.0 - input),
                    by_cell * step.cells_before[unit] * forget * (1.0 - forget),
                    by_output * squashed * output * (1.0 - output),
                    by_cell * input * (1.0 - candidate * candidate),
                ];
                for (kind, by_sum) in by_sums.into_iter().enumerate() {
                    add_scaled(&mut gradient[kind * UNITS + unit], &step.read, by_sum);
                    add_scaled(&mut by_read, &self.0[kind * UNITS + unit], by_sum);
                }
            }
        }
        gradient
    }
}

/// Running means of each weight's gradient and of its square.
struct Adam {
    moments: Vec<(f32, f32)>,
    updates: i32,
}

impl Default for Adam {
    fn default() -> Self {
        Self { moments: vec![(0.0, 0.0); ROWS * WIDTH], updates: 0 }
    }
}

impl Adam {
    fn descend(&mut self, weights: &mut Weights, gradient: &Weights, rate: f32) {
        const DECAYS: [f32; 2] = [0.9, 0.999];
        self.updates += 1;
        let [mean_seen, square_seen] = DECAYS.map(|decay| 1.0 - decay.powi(self.updates));
        let pairs = weights.as_flattened_mut().iter_mut().zip(gradient.as_flattened());
        for ((weight, slope), (mean, square)) in pairs.zip(&mut self.moments) {
            *mean += (1.0 - DECAYS[0]) * (slope - *mean);
            *square += (1.0 - DECAYS[1]) * (slope * slope - *square);
            *weight -= rate * (*mean / mean_seen) / ((*square / square_seen).sqrt() + 1e-6);
        }
    }
}

fn row(inputs: [f32; INPUTS], outputs: [f32; UNITS]) -> Row {
    let mut row = [1.0; WIDTH];
    row[..INPUTS].copy_from_slice(&inputs);
    row[INPUTS..WIDTH - 1].copy_from_slice(&outputs);
    row
}

fn of_unit(gates: &[f32; GATES], unit: usize) -> [f32; 4] {
    from_fn(|kind| gates[kind * UNITS + unit])
}

fn dot(a: &Row, b: &Row) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sum: &mut Row, row: &Row, factor: f32) {
    sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}
