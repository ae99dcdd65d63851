"""Which SQL functions only compute. One that nobody knows may be user-defined, and so may write."""

from callgate.policy.checks.text import compiled

# Known to the parser, but they wait, lock, change state, or reach outside the database.
_EFFECTS = (
    r"next_?val|next_value_for|setval|sleep|benchmark|load_\w+|\w+_lock|read_\w+|\w+_scan|open(?:rowset|query|datasource)"
    r"|system\$\w+|dblink\w*|file|url|s3|remote|last_insert_id|(?:java_method|reflect)|ai_\w+|external_query"
)
# Built-in functions of common databases that only compute, and that the parser does not know in every dialect.
_PURE = (
    r"(?:jsonb?|array|regexp|st|date|time|str|string|bit|list|map|percentile|regr|uuid|utc|inet6?)_\w+"
    r"|to_(?:char|date|number|timestamp|jsonb?|hex|days|seconds|base64|ts\w+|reg\w+)|ts_(?:rank|rank_cd|headline)"
    r"|make_(?:date|time|timestamp|timestamptz|interval)"
    r"|to[A-Z]\w+|row_to_json|sec_to_time|\w+to_tsquery|\w+_length"
    r"|pg_(?:typeof|size_pretty|\w+_size|get_\w+def|get_expr|backend_pid|is_in_recovery|table_is_visible)"
    r"|pragma_(?:table_x?info|table_list|index_list|index_info|foreign_key_list)|current_\w+|has_\w+_privilege"
    r"|now|age|date|time|datetime|julianday|strftime|unixepoch|timediff|getdate|getutcdate|sysdate|sysdatetime|curdate"
    r"|curtime|dateadd|datediff|datepart|datename|eomonth|adddate|subdate|addtime|makedate|weekday|yearweek|dayname"
    r"|monthname|timestampadd|unix_timestamp|from_unixtime|clock_timestamp|statement_timestamp|timezone|justify_\w+"
    r"|total|printf|format|typeof|quote|quote_(?:ident|literal|nullable)|hex|unhex|instr|substr|mid|field|elt|strcmp"
    r"|find_in_set|btrim|isnull|isnumeric|isdate|iif|choose|len|datalength|patindex|replicate|str|stuff|bin|oct|conv"
    r"|trunc|truncate|mod|div|gcd|lcm|every|cardinality|row|mode|std|num_(?:non)?nulls|similarity|setweight|crc32|json"
    r"|jsonb|encode|decode|version|database|schema|user|sqlite_version|object_(?:id|name)|db_name|format_type|newid"
    r"|(?:obj|col)_description|gen_random_uuid|generate_subscripts|count_big|glob|like|likely|unlikely|uniq\w*|nvl2?"
    r"|(?:num|ts|tstz|date|int4|int8)range|match|bm25|snippet|highlight|grouping_id|all|any|some|ifnull|today"
)


def has_effects(name: str) -> bool:
    return compiled(_EFFECTS).fullmatch(name.lower()) is not None


def is_pure(name: str) -> bool:
    return any(compiled(_PURE).fullmatch(spelling) for spelling in (name, name.lower()))
