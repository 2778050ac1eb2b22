//! The ways to spell one name.

/// The one of `names` that `text` spells: exactly, or else apart from case, spaces, `_` and `-`.
pub fn find_name<'a>(text: &str, names: &[&'a str]) -> Option<&'a str> {
    if let Some(exact) = names.iter().find(|name| **name == text) {
        return Some(exact);
    }
    // Without its sign, `A-` would pass for `A`.
    let sign = |name: &str| [name.trim().starts_with('-'), name.trim().ends_with('-')];
    let mut alike =
        names.iter().filter(|name| letters(name).eq(letters(text)) && sign(name) == sign(text));
    alike.next().copied().filter(|_| alike.next().is_none())
}

/// Whether two names differ by one letter, in what [`find_name`] compares.
pub fn is_one_letter_off(a: &str, b: &str) -> bool {
    strsim::osa_distance(&String::from_iter(letters(a)), &String::from_iter(letters(b))) == 1
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    let significant = |c: &char| !c.is_whitespace() && !matches!(c, '_' | '-');
    name.chars().filter(significant).flat_map(char::to_lowercase)
}

/// `name` in each of the styles of serde's `rename_all`.
pub fn respellings(name: &str) -> Vec<String> {
    styles(&words(name))
}

/// What a column may have been called before it gained words or a plural.
pub fn former_names(name: &str) -> Vec<String> {
    let words = words(name);
    let runs = (1..words.len().min(5)).flat_map(|len| words.windows(len));
    runs.flat_map(styles).chain(respellings(name.trim_end_matches(['s', 'S']))).collect()
}

/// The names in small letters that are one letter off.
pub fn misspellings(name: &str) -> Vec<String> {
    const LONGEST: usize = 40;
    let (name, mut all) = (words(name).join("_"), Vec::new());
    for at in (0..=name.len().min(LONGEST)).filter(|&at| name.is_char_boundary(at)) {
        let (head, tail) = name.split_at(at);
        let shorter = &tail[tail.ceil_char_boundary(1)..];
        all.push([head, shorter].concat());
        all.extend(
            ('a'..='z').flat_map(|c| [tail, shorter].map(|rest| format!("{head}{c}{rest}"))),
        );
    }
    all
}

fn words(name: &str) -> Vec<String> {
    let (mut parted, mut after_small) = (String::new(), false);
    for c in name.chars() {
        parted.extend((after_small && c.is_uppercase()).then_some(' '));
        parted.extend(c.to_lowercase().map(|c| if c.is_alphanumeric() { c } else { ' ' }));
        after_small = c.is_lowercase();
    }
    parted.split_whitespace().map(String::from).collect()
}

fn styles(words: &[String]) -> Vec<String> {
    let capital = |word: &String| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        first.to_uppercase() + rest
    };
    let tail: String = words.iter().skip(1).map(capital).collect();
    let small = [words.join("_"), words.join("-"), words.concat()];
    let heads = words.first().into_iter().flat_map(|first| [first.clone(), capital(first)]);
    let mut all: Vec<_> = small.iter().map(|name| name.to_uppercase()).collect();
    all.extend(small.into_iter().chain(heads.map(|head| head + &tail)));
    all.sort();
    all.dedup();
    all
}
