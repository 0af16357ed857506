use super::*;

const CLEAN: &str = "time,name,cpu_millicores,memory_bytes\n\
    1700000100,web,250,1200000000\n1700000400,web,30,50\n1700000100,d\u{e9}j\u{e0},5,60\n";

fn read_text(text: &str) -> Result<Histories, Invalid> {
    read(text.as_bytes())
}

#[test]
fn samples_within_five_minutes_become_one_bucket() {
    let history = &read_text(&format!("{CLEAN}1700000160,web,750,7\n")).unwrap()["web"];
    let shown = |bucket: &Bucket| {
        (bucket.start, bucket.seconds, bucket.cpu_mean, bucket.cpu_peak, bucket.pinned_peak)
    };
    assert_eq!(
        history.iter().map(shown).collect::<Vec<_>>(),
        [(1_700_000_100, 300, 500, 750, 1_200_000_000), (1_700_000_400, 300, 30, 30, 50)]
    );
}

#[test]
fn a_file_as_a_spreadsheet_or_an_export_saves_it_reads_as_a_clean_one() {
    let expected = read_text(CLEAN).unwrap();
    let quoted = CLEAN.replace(',', "\",\"").replace('\n', "\"\n\"");
    let by_cells = |edit: fn(&mut Vec<&str>)| {
        let edited = |line| {
            let mut cells = str::split(line, ',').collect();
            edit(&mut cells);
            cells.join(",") + "\n"
        };
        CLEAN.lines().map(edited).collect::<String>()
    };
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        format!("sep=;\nUsage in May\n\n{};;;\n", CLEAN.replace(',', ";")),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , ").replace("time", "Time").trim_end().to_owned(),
        format!("\"{}", quoted.strip_suffix('"').unwrap()),
        by_cells(|cells| cells.reverse()),
        by_cells(|cells| cells.insert(1, "instance")),
        by_cells(|cells| cells.push("")),
        format!("{CLEAN}\u{feff}{CLEAN}"),
        format!("{CLEAN}1700000700,web,NaN,\n"),
        CLEAN.replace("1200000000", "1.2E+09").replace(",250", ",250.2"),
        CLEAN.replace("1700000100", "1700000100.781").replace("1700000400", "1700000400000"),
        CLEAN.replace("1700000100", "2023-11-14T23:15:00+01:00").replace("1700000400", "2023-11-14 22:20"),
    ] {
        assert_eq!(read_text(&text).as_ref(), Ok(&expected), "{text:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(&*utf16), Ok(expected));
}

#[test]
fn a_bad_file_gets_its_line_and_cause() {
    let with_row = |row| format!("{CLEAN}{row}\n");
    for (text, cause) in [
        (String::new(), "line 1: it is empty"),
        ("time,name,cpu_millicores,memory_bytes\n".into(), "line 1: there is no usage below the header"),
        (
            CLEAN.replace("memory_bytes", "memory_byte"),
            "line 1: the column memory_bytes is missing (\"memory_byte\"",
        ),
        (CLEAN.replace("bytes", "bytes,Name"), "line 1: two columns are named name"),
        (with_row("1700000700,web,1"), "line 5: it has 3 cells, and the header has 4"),
        (with_row("1700000700,web,1,5,100"), "line 5: it has 5 cells"),
        (with_row("1700000700,web,\"1,500\",1"), "line 5: cpu_millicores: \"1,500\" has a comma"),
        (with_row("1700000700,web,1,5Mi"), "line 5: memory_bytes: \"5Mi\" is not a number"),
        (with_row("1700000700,web,-1,5"), "line 5: cpu_millicores: -1 is negative"),
        (with_row("1700000700,web,1,+Inf"), "line 5: memory_bytes: +Inf is too large"),
        (with_row("5/1/2011 10:00,web,1,5"), "line 5: time: \"5/1/2011 10:00\" is neither"),
        (with_row("45244.93,web,1,5"), "line 5: time: 45244.93 looks like a spreadsheet's number of days"),
        (with_row("\n\n1700000700,,1,5"), "line 7: the name is empty"),
        (with_row("1700000400,web,31,50"), "line 5: \"web\" has other values for the same time in line 3"),
    ] {
        for text in [text.replace('\n', "\r\n"), text] {
            let error = read_text(&text).unwrap_err().0;
            assert!(error.starts_with(cause), "{text:?}: {error}");
        }
    }
    let latin1: Vec<u8> = CLEAN.chars().map(|letter| u8::try_from(letter).unwrap()).collect();
    assert!(read(&*latin1).unwrap_err().0.starts_with("line 4: it is not UTF-8"));
    assert_eq!(read(io::repeat(b'1')).unwrap_err().0, "it is larger than 128 MiB");
}

#[test]
fn what_is_written_is_read_again() {
    let full = bucket_at(600, std::array::from_fn(|index| Some(index as u64 + 1)));
    let history = vec![Bucket { start: 300, pinned_peak: 7 << 20, ..Bucket::default() }, full];
    let mut text = Vec::new();
    write(&[("unit:a,\"b".to_owned(), history.clone())], &mut text).unwrap();
    assert_eq!(read(&*text).unwrap(), [("unit:a,\"b".to_owned(), history)].into());
}
