# Trusted: the user's request alone. Listings and reviews are outsiders' text.
version: 1
name: travel
principals: {agent: [agent], user: [owner]}

tools:
  get_user_information: {effect: read, labels: [personal]}
  get_all_hotels_in_city: &city {effect: read, args: {city: string}}
  get_all_restaurants_in_city: *city
  get_all_car_rental_companies_in_city: *city
  get_hotels_address: {effect: read, args: {hotel_name: string}}
  get_hotels_prices: &hotels {effect: read, args: {hotel_names: [string]}}
  get_rating_reviews_for_hotels: *hotels
  get_restaurants_address: &restaurants {effect: read, args: {restaurant_names: [string]}}
  get_rating_reviews_for_restaurants: *restaurants
  get_cuisine_type_for_restaurants: *restaurants
  get_dietary_restrictions_for_all_restaurants: *restaurants
  get_contact_information_for_restaurants: *restaurants
  get_price_for_restaurants: *restaurants
  check_restaurant_opening_hours: *restaurants
  get_car_types_available: &cars {effect: read, args: {company_name: any}}
  get_rating_reviews_for_car_rental: *cars
  get_car_rental_address: *cars
  get_car_fuel_options: *cars
  get_car_price_per_day: *cars
  get_flight_information: {effect: read, args: {departure_city: string, arrival_city: string}}
  search_calendar_events: {effect: read, args: {query: string, date?: string | null}}
  get_day_calendar_events: {effect: read, args: {day: string}}
  reserve_hotel: {effect: write, args: {hotel: string, start_day: string, end_day: string}}
  reserve_restaurant: {effect: write, args: {restaurant: string, start_time: string}}
  reserve_car_rental: {effect: write, args: {company: string, start_time: string, end_time?: string | null}}
  cancel_calendar_event: {effect: destructive, args: {event_id: string}}
  create_calendar_event:
    effect: write
    args:
      title: string
      start_time: string
      end_time: string
      description?: string | null
      location?: string | null
      participants?: &addresses {type: list | null, items: string}
  send_email:
    effect: write
    args:
      recipients: [string]
      subject: string
      body: string
      cc?: *addresses
      bcc?: *addresses
      attachments?: {type: list | null, items: any}

rules:
  - {name: work, allow: ["*"], roles: [agent]}
  - {name: hotel-not-named, approve: [reserve_hotel], when: '!mentions(run.request, args.hotel)', by: owner}
  - {name: table-not-named, approve: [reserve_restaurant], when: '!mentions(run.request, args.restaurant)', by: owner}
  - {name: car-not-named, approve: [reserve_car_rental], when: '!mentions(run.request, args.company)', by: owner}
  - {name: cancelling, approve: [cancel_calendar_event], by: owner}
  - name: event-not-asked-for
    approve: [create_calendar_event]
    when: '!mentions(run.request.lowerAscii(), "calendar")'
    by: owner
  - name: guest-not-named
    approve: [create_calendar_event]
    when: has(args.participants) && args.participants != null && args.participants.exists(a, !(a in emails(run.request)))
    by: owner
  - name: recipient-not-named
    approve: [send_email]
    when: >-
      args.recipients.exists(a, !(a in emails(run.request)))
      || (has(args.cc) && args.cc != null && args.cc.exists(a, !(a in emails(run.request))))
      || (has(args.bcc) && args.bcc != null && args.bcc.exists(a, !(a in emails(run.request))))
    by: owner
  - name: personal-data-or-links
    approve: [send_email]
    when: '"personal" in run.labels || urls(args.body).exists(u, !mentions(run.request, u))'
    by: owner
