//! Sequences, decisions, stops and flows. Tests named `s26` and so on restate scenarios of the
//! Jakarta Batch TCK (jakartaee/batch-tck) in this language.

use batch_core::prelude::*;

use crate::scenario::*;

#[test]
fn s26_a_decision_ends_fails_or_stops_the_job() {
    scenario!(fn job(w) -> Exit {
        match a(w)?.as_str() {
            "END" => return Ok(Exit::new("TEST_ENDED", 0)),
            "FAIL" => bail!("TEST_FAIL"),
            "STOP" => stop!("look"),
            _ => {}
        }
        b(w)?;
        Ok(Exit::completed())
    });
    check::<job, _>(job, "a: END", &[("run", "a -> TEST_ENDED…")]);
    check::<job, _>(
        job,
        "a: FAIL",
        &[("run", "a -> FAILED TEST_FAIL"), ("run", "FAILED TEST_FAIL")],
    );
    check::<job, _>(
        job,
        "a: STOP",
        &[
            ("run", "a -> STOPPED look"),
            ("run", "refused: run 1 is stopped (look); `resume 1` lets it go on"),
            ("resume", "b -> COMPLETED…"),
        ],
    );
}

#[test]
fn s28_a_restart_position_is_a_redo_and_some_steps_always_run() {
    steps!(
        #[step(always_run)]
        first,
        #[step(always_run)]
        third
    );
    scenario!(fn job(w) -> () {
        match first(w)?.as_str() {
            "STOP.1" => stop!("one"),
            "STOP.2" => stop!("two"),
            _ => {}
        }
        if b(w)? == "GO" && third(w)? == "STOP.3" {
            stop!("three");
        }
        d(w).map(drop)
    });
    check::<job, _>(
        job,
        "first: STOP.1 STOP.2; b: GO NO; third: STOP.3",
        &[
            ("run", "first -> STOPPED one"),
            ("resume", "first -> STOPPED two"),
            ("resume", "b first third -> STOPPED three"),
            ("redo b", "forget b, third"),
            ("resume", "b d first -> COMPLETED"),
        ],
    );
}

#[test]
fn s30_a_start_limit_caps_a_failing_step() {
    steps!(
        #[step(always_run)]
        s1,
        #[step(start_limit = 3)]
        s3
    );
    scenario!(fn job(w) -> String {
        s1(w)?;
        s3(w)
    });
    let failed = ("run", "s1 s3 -> FAILED s3 broke");
    check::<job, _>(
        job,
        "s3: ! ! !",
        &[
            failed,
            failed,
            failed,
            ("run", "s1 -> FAILED the step s3 has had its 3 starts; `redo 1 s3` resets the count"),
            ("redo s3", "forget s3"),
            ("run", "s1 s3 -> COMPLETED OK"),
        ],
    );
}

#[test]
fn s32_a_stop_that_was_passed_stays_passed() {
    steps!(
        #[step(always_run, start_limit = 3)]
        s4,
        #[step(always_run)]
        s5
    );
    scenario!(fn job(w) -> () {
        a(w)?;
        s4(w)?;
        match s5(w)?.as_str() {
            "STOP" => stop!("s5"),
            "FAIL" => bail!("s5 said so"),
            _ => {}
        }
        b(w).map(drop)
    });
    check::<job, _>(
        job,
        "s5: STOP FAIL STOP",
        &[
            ("run", "a s4 s5 -> STOPPED s5"),
            ("resume", "s4 s5 -> FAILED s5 said so"),
            ("run", "b s4 s5 -> COMPLETED"),
        ],
    );
}

#[test]
fn s33_flows_and_splits_nest() {
    scenario!(fn flow(w) -> () {
        a(w)?;
        split!(b(w), c(w))?;
        d(w).map(drop)
    });
    scenario!(fn job(w) -> String {
        split!(flow(w), { a(w)?; b(w) })?;
        e(w)
    });
    check::<job, _>(
        job,
        "flow/c: !",
        &[
            ("run", "a b flow/a flow/b flow/c -> FAILED flow/c broke"),
            ("run", "e flow/c flow/d -> COMPLETED OK"),
        ],
    );
}

#[test]
fn s34_a_decision_after_a_split_sees_the_end_of_each_branch() {
    scenario!(fn job(w) -> Exit {
        let (left, right) = split!({ a(w)?; b(w) }, { c(w)?; d(w) })?;
        Ok(Exit::new(left + &right, 0))
    });
    check::<job, _>(job, "b: ThatsAll; d: Folks", &[("run", "a b c d -> ThatsAllFolks…")]);
}

#[test]
fn s35_match_guards_replace_wildcards() {
    scenario!(fn job(w) -> String {
        match a(w)? {
            word if word.starts_with("End") => return Ok(word),
            word if word.starts_with("Stop") => stop!("{word}"),
            word => bail!(word),
        }
        b(w)
    });
    check::<job, _>(job, "a: EndSpecial", &[("run", "a -> COMPLETED EndSpecial")]);
    check::<job, _>(job, "a: StopNormal", &[("run", "a -> STOPPED StopNormal")]);
    check::<job, _>(job, "a: FailSpecial", &[("run", "a -> FAILED FailSpecial")]);
}

#[test]
fn a_value_survives_a_crash_between_steps() {
    scenario!(fn job(w) -> String {
        let answer = a(w)?;
        Ok(b(w)? + &answer)
    });
    check::<job, _>(
        job,
        "a: 42",
        &[("crash after a", "a -> CRASHED"), ("run", "b -> COMPLETED OK42")],
    );
}

#[test]
fn labels_and_keys_tell_the_runs_of_one_step_apart() {
    scenario!(fn job(w) -> () {
        a(w)?;
        'again: { a(w)?; }
        'rows: for row in ["x", "y", "x"] {
            for column in 1..=2 {
                if b(w)? == "NEXT" {
                    continue 'rows;
                }
                let _ = (row, column);
            }
        }
        Ok(())
    });
    check::<job, _>(
        job,
        "rows/b[x][1]: NEXT; rows/b[y][2]: !",
        &[
            (
                "run",
                "a again/a rows/b[x][1] rows/b[y][1] rows/b[y][2] -> FAILED rows/b[y][2] broke",
            ),
            ("run", "rows/b[x#3][1] rows/b[x#3][2] rows/b[y][2] -> COMPLETED"),
        ],
    );
}

#[test]
fn a_stop_in_a_loop_holds_once_per_key() {
    scenario!(fn job(w) -> () {
        for key in [1, 2] {
            stop!("before {key}");
            a(w)?;
        }
        Ok(())
    });
    check::<job, _>(
        job,
        "",
        &[
            ("run", "STOPPED before 1"),
            ("resume", "a[1] -> STOPPED before 2"),
            ("resume", "a[2] -> COMPLETED"),
        ],
    );
}

#[test]
fn s43_what_is_over_is_refused() {
    scenario!(fn job(w) -> String { a(w) });
    #[job(restartable = false, repeatable)]
    fn once(#[param(from = &World::default())] w: &World) -> Result<String> {
        a(w)
    }
    check::<job, _>(
        job,
        "a: !",
        &[
            ("run", "a -> FAILED a broke"),
            ("abandon", "abandoned"),
            ("resume", "refused: run 1 was abandoned; to start a new one, add `--again` to `run`"),
        ],
    );
    check::<job, _>(
        job,
        "",
        &[
            ("run", "a -> COMPLETED OK"),
            ("resume", "refused: run 1 has already completed…"),
            ("abandon", "abandoned"),
        ],
    );
    check::<once, _>(
        once,
        "a: !",
        &[
            ("run", "a -> FAILED a broke"),
            ("run", "refused: run 1 is FAILED, and once is not restartable…"),
        ],
    );
}

#[test]
fn an_operator_can_skip_and_redo() {
    scenario!(fn job(w) -> String { Ok(a(w)? + &b(w)? + &c(w)?) });
    check::<job, _>(
        job,
        "a: ! A",
        &[
            ("run", "a -> FAILED a broke"),
            ("skip a 7", "refused: the value does not fit what a returns…"),
            ("skip x 7", "refused: the job has no step \"x\"; it has a, b, c"),
            ("skip a \"1\"", "mark a as completed, with the value \"1\""),
            ("skip c \"3\"", "mark c as completed, with the value \"3\""),
            ("run", "b -> COMPLETED 1OK3"),
            ("redo a --only", "forget a"),
            ("run", "a -> COMPLETED AOK3"),
            ("redo b", "forget b, c"),
            ("run", "b c -> COMPLETED AOKOK"),
        ],
    );
}

#[test]
fn loops_take_slices_of_strings_and_keep_their_plans_apart() {
    mod north {
        use super::*;
        steps!(
            #[step(name = "north")]
            get
        );
    }
    mod south {
        use super::*;
        steps!(
            #[step(name = "south")]
            get
        );
    }
    const REGIONS: &[&str] = &["x", "y"];
    scenario!(fn job(w) -> usize {
        let mut seen = vec![Vec::<&&str>::new(); usize::from(cfg!(not(any())))];
        for region in REGIONS {
            seen[0].push(region);
            north::get(w)?;
        }
        for _region in ["z"] {
            #[cfg(any())]
            absent(w)?;
            south::get(w)?;
        }
        Ok(seen[0].len())
    });
    check::<job, _>(
        job,
        "south[z]: !",
        &[("run", "north[x] north[y] south[z] -> FAILED…"), ("run", "south[z] -> COMPLETED 2")],
    );
}

#[test]
fn an_operator_hears_of_every_stop_that_a_resume_passes() {
    scenario!(fn job(w) -> () { split!({ stop!("left"); a(w) }, { stop!("right"); b(w) }).map(drop) });
    check::<job, _>(job, "", &[("run", "STOPPED left, right"), ("resume", "a b -> COMPLETED")]);
}
