use weir_insight::{Advice, playbook::replicas};

fn advice(replicas: usize, usual_replicas: Option<usize>) -> Advice {
    Advice { replicas, usual_replicas, ..Advice::default() }
}

#[test]
fn the_pipeline_in_most_need_decides() {
    let all = [advice(2, None), advice(3, Some(2)), advice(4, Some(2))];
    assert_eq!([None, Some(2), Some(5)].map(|minimum| replicas(&all, 2, minimum)), [4, 4, 5]);
}

#[test]
fn a_calm_pipeline_does_not_keep_the_hosts_that_another_needed() {
    assert_eq!(replicas(&[advice(6, None), advice(2, Some(2))], 6, None), 2);
}

#[test]
fn the_extra_host_of_a_rolling_update_is_not_kept() {
    assert_eq!([Some(2), None].map(|minimum| replicas(&[advice(3, None)], 3, minimum)), [2, 3]);
}

#[test]
fn trouble_on_few_partitions_takes_no_hosts_away() {
    assert_eq!(replicas(&[advice(6, None), advice(2, Some(6))], 6, None), 6);
}
